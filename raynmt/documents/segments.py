"""A segment: text with inline codes, the line that a model reads for it, and the way back from the model's line.

    the file     <li>Ask <a href="/anna">Anna</a> about <code>make</code>.</li>
    the content  "Ask ", open, "Anna", close, " about ", word, "."
    the line     Ask <g1>Anna</g1> about {1}.

The model never sees a code's markup, and cannot write any: all of its line but these tokens is text.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from raynmt.data.formats.inline_tags import is_place_of_word
from raynmt.documents.content import SPACES, Code, Content, find_pairs, has_words, merged, peel, text_of
from raynmt.documents.wrapping import rewrap
from raynmt.translation.memory.match import Match
from raynmt.translation.text.checks.checker import TranslationWarning, WarningKind
from raynmt.translation.text.format_strings import number_arguments
from raynmt.translation.text.spans import find_spans

Origin = Literal["model", "memory", "adapted"]
"""Who wrote a translation. `adapted` is a unit of the memory with other placeholders, numbers or tags."""

_SPACE_RUN = re.compile(f"[{SPACES}]+")
_BREAK_RUN = re.compile(f"[{SPACES}\x85\u2028\u2029]+")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def origin_of(match: Match | None) -> Origin:
    if match is None or not (match.is_stored or match.is_adapted):
        return "model"
    return "adapted" if match.is_adapted else "memory"


@dataclass(frozen=True)
class Result:
    """The translation of one line."""

    text: str
    warnings: tuple[TranslationWarning, ...] = ()
    origin: Origin = "model"


@dataclass(frozen=True)
class Translation:
    """The translation of a segment. One that `is_rejected` cannot be used, and its `content` is the source's."""

    content: Content
    warnings: tuple[TranslationWarning, ...] = ()
    origin: Origin = "model"
    is_rejected: bool = False

    def with_warning(self, kind: WarningKind, message: str) -> "Translation":
        return replace(self, warnings=(*self.warnings, TranslationWarning(kind, message)))

    @property
    def notes(self) -> list[str]:
        """The warnings, each on one line and without characters that a file may not hold."""
        return [" ".join(_CONTROL.sub(" ", warning.message).split()) for warning in self.warnings]

    @property
    def needs_review(self) -> bool:
        return self.origin != "memory" or bool(self.warnings)


class Segment:
    """A unit to translate, which starts on the file's line `line_number`.

    If it `flows`, its line breaks are only wrapping: the model reads spaces, and the translation is wrapped alike.
    `line` is what the model reads. It is blank if there is nothing to translate.
    """

    def __init__(self, content: Iterable[str | Code], line_number: int, flows: bool = False) -> None:
        self.content, self.line_number, self._flows = merged(content), line_number, flows
        self._before, self._body, self._after = peel(self.content)
        self._pairs = find_pairs(self._body)
        self._tokens = dict(self._choose_tokens())
        line = "".join(each if isinstance(each, str) else self._tokens[each] for each in self._body)
        self.line = _SPACE_RUN.sub(" ", line) if flows else line
        if not has_words(self._body):
            self.line = ""

    def _choose_tokens(self) -> Iterator[tuple[Code, str]]:
        """A token for each code, in a form that `translation.text` protects, and that the text does not contain."""
        text = text_of(self._body)
        taken = {*re.findall(r"\d+(?=[>/\"}])", text + "".join(map(_stand_in, self._body)))}
        tags, words = ((n for n in map(str, itertools.count(1)) if n not in taken) for _ in range(2))
        stand_ins, closing, position = self._usable_stand_ins(text), set(self._pairs.values()), 0
        for each in self._body:
            if isinstance(each, str):
                position += len(each)
            elif each in self._pairs:
                yield each, f"<g{(number := next(tags))}>"
                yield self._pairs[each], f"</g{number}>"
            elif each.kind == "word" or (each.kind == "standalone" and is_place_of_word(text, position)):
                yield each, each.stand_in if each.stand_in in stand_ins else f"{{{next(words)}}}"
            elif each.kind == "break" and not text[position : position + 80].lstrip()[:1].islower():
                yield each, f'<hr id="{next(tags)}"/>'  # A sentence ends at a block's tag.
            elif each not in closing:
                yield each, f"<x{next(tags)}/>"

    def _usable_stand_ins(self, text: str) -> set[str]:
        """A variable's own name tells a count from a person. It must be unique, and come back as it went in."""
        names = [name for name in map(_stand_in, self._body) if name]
        together = " ".join([*names, text])
        if not names or number_arguments(together, find_spans(together)) != together:
            return set()
        variables = {span.text for span in find_spans(" ".join(names)) if span.kind == "variable"}
        return {name for name in names if name in variables and together.count(name) == 1}

    def rejected(self, translation: Translation, cause: str) -> Translation:
        rejected = Translation(self.content, (), translation.origin, is_rejected=True)
        return rejected.with_warning("span", f"left untranslated, since {cause}")

    def read(self, result: Result) -> Translation:
        """The segment's translation, from that of its `line`."""
        translation = Translation(self.content, tuple(result.warnings), result.origin)
        if result.text == self.line:
            return translation
        text = _CONTROL.sub(lambda found: found[0] if found[0] in self.line else " ", result.text)
        text = (_BREAK_RUN.sub(" ", text) if self._flows else text).strip(SPACES)
        codes = {token: code for code, token in self._tokens.items()}
        tokens = "|".join(map(re.escape, sorted(codes, key=len, reverse=True)))
        body = merged(codes.get(piece, piece) for piece in (re.split(f"({tokens})", text) if codes else [text]))
        if not has_words(body) and result.origin == "model":  # A translator may well write `&` for `and`.
            return self.rejected(translation, "the translation has no words")
        if cause := self._fault(body):
            return self.rejected(translation, cause)
        body = rewrap(body, self._body) if self._flows else body
        return replace(translation, content=merged([*self._before, *body, *self._after]))

    def _fault(self, body: Content) -> str | None:
        codes = [each for each in body if isinstance(each, Code)]
        if len(codes) != len(self._tokens) or set(codes) != self._tokens.keys():
            return "the translation lacks or repeats a tag"
        if not self._nests(codes):
            return "the translation's tags do not nest"
        paired = {*self._pairs, *self._pairs.values()}

        def fixed(content: Iterable[str | Code]) -> list[Code]:
            """Half of a pair keeps its order too, since it may overlap another pair."""
            found = (each for each in content if isinstance(each, Code))
            return [each for each in found if each.keeps_order or (each.is_half and each not in paired)]

        return "the translation reorders tags that must keep their order" if fixed(codes) != fixed(self._body) else None

    def _nests(self, codes: list[Code]) -> bool:
        closing, expected = set(self._pairs.values()), []
        for code in codes:
            if code in self._pairs:
                expected.append(self._pairs[code])
            elif code in closing and (not expected or expected.pop() is not code):
                return False
        return True


def _stand_in(piece: str | Code) -> str:
    return "" if isinstance(piece, str) else piece.stand_in
