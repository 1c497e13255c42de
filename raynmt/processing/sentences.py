"""Splitting a line into sentences with sentencex, which knows each language's abbreviations."""

from collections.abc import Iterator

import regex
import sentencex

from raynmt.processing.words import UNSPACED

_INNER_END = regex.compile(r"[\p{Sentence_Terminal}…].")
_WINDOW = 2000  # Characters. On Chinese, sentencex takes time in the square of the length.
_CONTEXT = 40  # Characters on either side of a boundary that are looked at.
_QUOTES = str.maketrans(dict.fromkeys('"“”„«»()[]', " "))
_CLOSING = regex.compile(r"""(?:["”»)\]]|\s[»”)\]])*+\s*+""")
_FEWEST_QUOTED_WORDS = 3  # In a sentence inside quotation marks. Shorter ones are slogans, titles and cries.

_INITIAL = regex.compile(r"(?:^|\s)\p{Lu}\.\s*$")
_LOST_SPACE = regex.compile(r"(?<=\s\p{Ll}{3,}[.!?])\p{Lu}\p{Ll}*\s")  # It runs.Then it stops.
_ENDS_IN_QUOTE = regex.compile(r"""["”»)\]」』]\s*$""")
_QUOTING_PARTICLES = ("と", "って")  # Japanese: 「ねこだ。」と言った is one sentence.


def _library_boundaries(text: str, language: str) -> Iterator[int]:
    """Where each sentence but the first starts."""
    offset = 0
    while True:
        window = text[offset : offset + _WINDOW]
        ends = [found["end_index"] for found in sentencex.get_sentence_boundaries(language, window)]
        inner = [offset + end for end in ends if 0 < end < len(window)]
        yield from inner
        if offset + _WINDOW >= len(text):
            return
        offset = max([*inner, offset + _WINDOW // 2])


def _is_boundary(before: str, after: str) -> bool:
    """Overrule the library where it would cut `Node.Js`, `M. Dupont` or `"Stop!" he said`."""
    if before[-1].isascii() and not before[-1].isspace() and not UNSPACED.match(after):
        return bool(_LOST_SPACE.match(before + after, len(before)))
    after = after.lstrip()
    if _ENDS_IN_QUOTE.search(before) and (after[:1].islower() or after.startswith(_QUOTING_PARTICLES)):
        return False
    return not _INITIAL.search(before) and after[:1] not in (",", ";", "")


def _quoted_boundaries(text: str, language: str) -> Iterator[int]:
    """The library keeps a quotation whole, but a model would lose some of its sentences."""
    unquoted = text.translate(_QUOTES)
    if unquoted == text:
        return
    places = [0, *_library_boundaries(unquoted, language), len(text)]
    for start, place, end in zip(places, places[1:], places[2:], strict=False):
        before, after = unquoted[start:place], unquoted[place:end]
        if min(len(before.split()), len(after.split())) >= _FEWEST_QUOTED_WORDS and after.lstrip()[0].isupper():
            yield start + len(before.rstrip())


def sentence_starts(text: str, language: str) -> list[int]:
    """Where each sentence but the first starts."""
    if not _INNER_END.search(text):
        return []
    places = set(_library_boundaries(text, language))
    for end in _quoted_boundaries(text, language):
        closing = _CLOSING.match(text, end)
        places.add(closing.end() if closing else end)
    return [
        place
        for place in sorted(places)
        if _is_boundary(text[max(0, place - _CONTEXT) : place], text[place : place + _CONTEXT])
    ]
