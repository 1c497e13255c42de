"""The parts of a program's messages: positional arguments, accelerators, and prose inside a protected span."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import regex

from raynmt.translation.text.spans import Span, find_spans
from raynmt.translation.text.words import UNSPACED

_PRINTF = regex.compile(r"%(?P<number>\d+\$)?(?P<rest>[^(%{$][^%$]*(?:\d+\$[^%$]*)*)?(?<=[a-zA-Z@])")
_BRACES = regex.compile(r"\{(?P<number>\d*)(?P<rest>(?:![rsa])?(?::[^{}]*)?)\}")
_STAR = regex.compile(r"\*(?:\d+\$)?")
_MOST_ARGUMENTS = 99

_MESSAGE = regex.compile(r"\{\s*\w+\s*,\s*(?P<type>plural|selectordinal|select)\s*,")
_IMAGE = regex.compile(r"!\[([^\]]+)\]")
COUNT = "{#}"
"""Stands for the `#` of a plural's branch while that is translated."""

_ACCELERATOR = regex.compile(r"(?<![&_])[&_](?=\p{L})")
_WORD_AROUND = regex.compile(r"\p{L}*+[&_]\p{L}++(?![\d_=;])")
_LONGEST_LABEL = 12  # Words.
_LABEL_END = regex.compile(r"(?:\s?(?:\.\.\.|[…:：]))?\s*$")


def _replaced(line: str, spans: Sequence[Span], texts: Sequence[str]) -> str:
    parts, done = [], 0
    for span, text in zip(spans, texts, strict=True):
        parts += [line[done : span.start], text]
        done = span.end
    return "".join([*parts, line[done:]])


def _arguments(spans: Sequence[Span]) -> Iterator[tuple[Span, regex.Match[str]]]:
    for span in spans:
        if span.kind == "placeholder" and (found := _PRINTF.fullmatch(span.text) or _BRACES.fullmatch(span.text)):
            yield span, found


def _numbered(spans: Sequence[Span]) -> list[tuple[Span, str]]:
    """Each argument that has a position, with its numbered form: `%2$d` for the second, which was `%d`."""
    used = {"%": 0, "{": -1}

    def next_number(style: str) -> int:
        used[style] += 1
        return used[style]

    numbered = []
    for span, found in _arguments(spans):
        if found["number"]:
            numbered.append((span, span.text))
        elif span.text[0] == "{":
            numbered.append((span, f"{{{next_number('{')}{found['rest']}}}"))
        else:  # A width that is given as * takes the argument before the value's.
            rest = _STAR.sub(lambda _: f"*{next_number('%')}$", found["rest"])
            numbered.append((span, f"%{next_number('%')}${rest}"))
    return numbered


def arguments_of(spans: Sequence[Span]) -> list[str]:
    """What a program would put where: the numbered form of each argument, sorted."""
    return sorted(text for _, text in _numbered(spans))


def number_arguments(line: str, spans: Sequence[Span]) -> str:
    """Number a line's arguments if it has several, so that each keeps its value wherever the model moves it."""
    numbered = _numbered(spans)
    if not 1 < len(numbered) <= _MOST_ARGUMENTS or any(span.text == text for span, text in numbered):
        return line
    return _replaced(line, *zip(*numbered, strict=True))


def unnumber_arguments(translation: str, source_spans: Sequence[Span]) -> str:
    """Undo `number_arguments` if the translation has the source's order, since not every language can number them."""
    numbered, found = _numbered(source_spans), [span for span, _ in _arguments(find_spans(translation))]
    if [span.text for span in found] != [text for _, text in numbered]:
        return translation
    return _replaced(translation, found, [span.text for span, _ in numbered])


@dataclass(frozen=True)
class Embedded:
    """A span that holds prose: an ICU plural or select, a Markdown image, or words in braces.

    Its `text` is the first of `frame`, the first of `prose`, the second of `frame`, and so on.
    """

    text: str
    frame: tuple[str, ...]
    prose: tuple[str, ...]

    def filled(self, translations: Sequence[str]) -> str:
        if _MESSAGE.match(self.text):
            # In ICU, an apostrophe before a brace would turn it into plain text.
            translations = [regex.sub(r"(?<=\p{L})'(?=[{}]|$)", "’", each) for each in translations]
        parts = (part for both in zip(self.frame, [*translations, ""], strict=True) for part in both)
        return "".join(parts).replace(COUNT, "#")


def _branches(message: str) -> Iterator[tuple[int, int]]:
    depth, start = 0, 0
    for brace in regex.finditer("[{}]", message):
        depth += 1 if brace[0] == "{" else -1
        if (depth, brace[0]) == (2, "{"):
            start = brace.end()
        elif (depth, brace[0]) == (1, "}"):
            yield start, brace.start()


def embedded_in(span: Span) -> Embedded | None:
    text, has_counts = span.text, False
    if span.kind == "placeholder" and (message := _MESSAGE.match(text)):
        places, has_counts = list(_branches(text)), message["type"] != "select"
    elif span.kind == "tag" and (image := _IMAGE.match(text)):
        places = [image.span(1)]
    elif span.kind == "tag" and text.startswith("{"):
        places = [(1, len(text) - 1)]
    else:
        return None
    edges = [0, *(edge for both in places for edge in both), len(text)]
    frame = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    prose = (text[start:end] for start, end in places)
    if has_counts:
        prose = (regex.sub(r"(?<!\{)#", COUNT, each) for each in prose)
    return Embedded(text, tuple(frame), tuple(prose))


@dataclass(frozen=True)
class Accelerator:
    """The `mark`, `&` or `_`, that stands at `place` before the `key` with which a label is chosen."""

    mark: str
    key: str
    place: int

    def put_into(self, translation: str) -> str:
        """Before the same key if the translation has it, and else before its first letter."""
        taken = {place for span in find_spans(translation) for place in range(span.start, span.end)}
        letters = [place for place, each in enumerate(translation) if each.isalpha() and place not in taken]
        same = [place for place in letters if translation[place].lower() == self.key.lower()]
        initials = [place for place in same if not translation[place - 1 : place].isalpha()]
        typable = [place for place in letters if not UNSPACED.match(translation[place])]
        typable.sort(key=lambda place: not translation[place].isascii() and translation[place] < "\u0370")
        for place in [*initials, *same, *typable][:1]:
            return translation[:place] + self.mark + translation[place:]
        end = _LABEL_END.search(translation)  # Chinese and Japanese labels end in the key, as in 打开(&O).
        place = end.start() if end else len(translation)
        return f"{translation[:place]}({self.mark}{self.key.upper()}){translation[place:]}"


def find_accelerator(line: str, spans: Sequence[Span], is_word: Callable[[str], bool]) -> Accelerator | None:
    """The one accelerator of a label. `R&D` and `max_length` have none. `is_word` tells `fi_le` from `user_id`."""
    if ("&" not in line and "_" not in line) or line.count(" ") >= _LONGEST_LABEL:
        return None
    taken = {place for span in spans if span.kind != "name" for place in range(span.start, span.end)}
    places = [found.start() for found in _ACCELERATOR.finditer(line) if found.start() not in taken]
    if len(places) != 1:
        return None
    (place,) = places
    word = next((found for found in _WORD_AROUND.finditer(line) if found.start() <= place < found.end()), None)
    if word is None or line[max(0, word.start() - 1) : word.start()].isdigit():
        return None
    mark, before, after = line[place], line[word.start() : place], line[place + 1 : word.end()]
    if before and not after.islower():
        return None
    if mark == "_":
        is_sentence = line.rstrip().endswith(".") and not line.rstrip().endswith("...")
        is_short_part = min(len(before), len(after)) <= 2 and is_word(before + after)
        if is_sentence or line.islower() or (before and not before.istitle() and not is_short_part):
            return None
    return Accelerator(mark, after[0], place)
