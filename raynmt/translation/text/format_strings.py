"""Software localization strings: positional format arguments, keyboard accelerators, and text inside a variable."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import regex

from raynmt.translation.text.spans import Span, find_spans
from raynmt.translation.text.words import UNSPACED

_PRINTF = regex.compile(r"%(?P<number>\d+\$)?(?P<rest>[^(%{$][^%$]*(?:\d+\$[^%$]*)*)?(?<=[a-zA-Z@])")
_BRACES = regex.compile(r"\{(?P<number>\d*)(?P<rest>(?:![rsa])?(?::[^{}]*)?)\}")
_STAR = regex.compile(r"\*(?:\d+\$)?")
_MAX_ARGUMENTS = 99

_MESSAGE = regex.compile(r"\{\s*\w+\s*,\s*(?P<type>plural|selectordinal|select)\s*,")
_IMAGE = regex.compile(r"!\[([^\]]+)\]")
COUNT = "{#}"
"""Replaces the `#` in a branch of an ICU plural while the branch is translated."""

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
        if span.kind == "variable" and (found := _PRINTF.fullmatch(span.text) or _BRACES.fullmatch(span.text)):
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
    """The numbered form of each format argument, sorted. Two lines with equal lists take the same arguments."""
    return sorted(text for _, text in _numbered(spans))


def number_arguments(line: str, spans: Sequence[Span]) -> str:
    """Number a line's arguments if it has several, so that each keeps its value wherever the model moves it."""
    numbered = _numbered(spans)
    if not 1 < len(numbered) <= _MAX_ARGUMENTS or any(span.text == text for span, text in numbered):
        return line
    return _replaced(line, *zip(*numbered, strict=True))


def unnumber_arguments(translation: str, source_spans: Sequence[Span]) -> str:
    """Undo `number_arguments` if the order is unchanged, since not every printf supports numbered arguments."""
    numbered, found = _numbered(source_spans), [span for span, _ in _arguments(find_spans(translation))]
    if [span.text for span in found] != [text for _, text in numbered]:
        return translation
    return _replaced(translation, found, [span.text for span, _ in numbered])


@dataclass(frozen=True)
class Embedded:
    """A span that contains text to translate: an ICU plural or select, a Markdown image, or words in braces.

    Its `text` is `frame[0] + prose[0] + frame[1] + ...`.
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
    if span.kind == "variable" and (message := _MESSAGE.match(text)):
        offsets, has_counts = list(_branches(text)), message["type"] != "select"
    elif span.kind == "tag" and (image := _IMAGE.match(text)):
        offsets = [image.span(1)]
    elif span.kind == "tag" and text.startswith("{"):
        offsets = [(1, len(text) - 1)]
    else:
        return None
    edges = [0, *(edge for both in offsets for edge in both), len(text)]
    frame = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    prose = (text[start:end] for start, end in offsets)
    if has_counts:
        prose = (regex.sub(r"(?<!\{)#", COUNT, each) for each in prose)
    return Embedded(text, tuple(frame), tuple(prose))


@dataclass(frozen=True)
class Accelerator:
    """A label's keyboard accelerator: the `marker`, `&` or `_`, that stands at `offset` before the letter `key`."""

    marker: str
    key: str
    offset: int

    def put_into(self, translation: str) -> str:
        """Put the marker before the same letter if the translation has it, and otherwise before its first letter."""
        taken = {offset for span in find_spans(translation) for offset in range(span.start, span.end)}
        letters = [offset for offset, each in enumerate(translation) if each.isalpha() and offset not in taken]
        same = [offset for offset in letters if translation[offset].lower() == self.key.lower()]
        initials = [offset for offset in same if not translation[offset - 1 : offset].isalpha()]
        typable = [offset for offset in letters if not UNSPACED.match(translation[offset])]
        typable.sort(key=lambda offset: not translation[offset].isascii() and translation[offset] < "\u0370")
        for offset in [*initials, *same, *typable][:1]:
            return translation[:offset] + self.marker + translation[offset:]
        end = _LABEL_END.search(translation)  # Chinese and Japanese labels end in the key, as in 打开(&O).
        offset = end.start() if end else len(translation)
        return f"{translation[:offset]}({self.marker}{self.key.upper()}){translation[offset:]}"


def find_accelerator(line: str, spans: Sequence[Span], is_word: Callable[[str], bool]) -> Accelerator | None:
    """A label's accelerator, if it has exactly one. `R&D` has none. `is_word` tells `fi_le` from `user_id`."""
    if ("&" not in line and "_" not in line) or line.count(" ") >= _LONGEST_LABEL:
        return None
    taken = {offset for span in spans if span.kind != "name" for offset in range(span.start, span.end)}
    offsets = [found.start() for found in _ACCELERATOR.finditer(line) if found.start() not in taken]
    if len(offsets) != 1:
        return None
    (offset,) = offsets
    word = next((found for found in _WORD_AROUND.finditer(line) if found.start() <= offset < found.end()), None)
    if word is None or line[max(0, word.start() - 1) : word.start()].isdigit():
        return None
    marker, before, after = line[offset], line[word.start() : offset], line[offset + 1 : word.end()]
    if before and not after.islower():
        return None
    if marker == "_":
        is_sentence = line.rstrip().endswith(".") and not line.rstrip().endswith("...")
        is_short_part = min(len(before), len(after)) <= 2 and is_word(before + after)
        if is_sentence or line.islower() or (before and not before.istitle() and not is_short_part):
            return None
    return Accelerator(marker, after[0], offset)
