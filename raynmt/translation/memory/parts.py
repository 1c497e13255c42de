"""Splitting a line into the parts that a memory may have on their own, and finding the line's best match."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from raynmt.translation import long_lines
from raynmt.translation.memory.index import Index
from raynmt.translation.memory.match import EXACT, Match
from raynmt.translation.text.preprocessing.layout import split_layout
from raynmt.translation.text.preprocessing.masking import mask
from raynmt.translation.text.preprocessing.segmentation import masked_sentence_starts
from raynmt.translation.text.spans import find_spans
from raynmt.translation.text.words import LETTER


@dataclass(frozen=True)
class Part:
    """Running text and its `sentences`, each with the space after it. Layout, such as a bullet or a tab, has none."""

    text: str
    sentences: tuple[str, ...] = ()


def split_line(line: str, language: str) -> list[Part]:
    """`language` is the source's base language, such as `en`, or blank."""
    parts = []
    for each in filter(None, split_layout(line, find_spans(line))):
        if isinstance(each, str):
            parts.append(Part(each))
            continue
        masked = mask(each.text, list(each.spans), None)
        offsets = itertools.pairwise([0, *masked_sentence_starts(masked, language), len(masked.text)])
        sentences = masked.split(masked.text[start:end] for start, end in offsets)
        parts.append(Part(each.text, tuple(sentence.unmask() for sentence in sentences)))
    return parts


def closest(index: Index, text: str) -> Match | None:
    for unit in index.exact(text)[:1]:
        return Match(EXACT, unit.source, unit.target)
    return index.nearest(text)


def combined(matches: Sequence[tuple[str, Match | None]]) -> Match | None:
    """One match for several texts: their own matches joined, with their mean similarity by the texts' lengths.

    A text without letters needs no translation, so it counts only if the memory has one for it.
    """
    matches = [
        (text, match)
        for text, match in matches
        if LETTER.search(text) or (match and (match.similarity == EXACT or match.is_adapted))
    ]
    found = [match for _, match in matches if match]
    if not found or len(matches) == 1:
        return found[0] if found else None
    total = sum(len(text) * match.similarity for text, match in matches if match)
    sources, targets = [match.source for match in found], [match.target for match in found]
    return Match(total // sum(len(text) for text, _ in matches), long_lines.join(sources), long_lines.join(targets))


def best_matches(index: Index, line: str, language: str) -> list[tuple[str, Match | None]]:
    """The line with its closest unit, or else its passages or its sentences with theirs, if those are closer."""
    whole = closest(index, line)
    if whole and whole.similarity == EXACT:
        return [(line, whole)]
    matches = []
    for part in split_line(line, language):
        texts = [part.text] if part.sentences and index.exact(part.text) else part.sentences
        matches += [(text, whole if text == line else closest(index, text)) for text in texts]
    together = combined(matches)
    return matches if together and (whole is None or together.similarity > whole.similarity) else [(line, whole)]


def best_match(index: Index, line: str, language: str) -> Match | None:
    return combined(best_matches(index, line, language))
