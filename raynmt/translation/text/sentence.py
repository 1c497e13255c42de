"""The record of one source sentence, which preprocessing makes and the later steps read."""

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from raynmt.translation.text.glossary import Term
from raynmt.translation.text.spans import Span
from raynmt.translation.text.truecasing import Case
from raynmt.translation.text.words import WORD, WORD_MASK

Role = Literal["open", "close", "point"]


@dataclass(frozen=True)
class InlineElement:
    """A protected span between two words, such as a tag or an emoji. `position` is the number of words before it.

    An "open" and a "close" with the same `name` form a pair. A "point" stands alone.
    """

    text: str
    role: Role
    name: str
    position: int
    space_before: bool
    space_after: bool
    is_separator: bool
    """Whether it replaces the space between two words, as `&nbsp;` does."""


@dataclass(frozen=True)
class Sentence:
    """`text` has a WORD_MASK for each of `masked_spans`. The other fields give positions as indices into `words`."""

    text: str
    masked_spans: tuple[Span, ...] = ()
    inlines: tuple[InlineElement, ...] = ()
    terms: tuple[Term, ...] = ()
    case: Case = "plain"
    """The case of the original, before any truecasing."""
    emphasized: tuple[int, ...] = ()
    """The words that were lowered from capitals for emphasis. Their translations get the capitals back."""

    @property
    def is_plain(self) -> bool:
        """Whether the model's output needs no postprocessing."""
        return not (self.masked_spans or self.inlines or self.terms or self.emphasized or self.case == "upper")

    @cached_property
    def word_offsets(self) -> list[tuple[int, int]]:
        return [word.span() for word in WORD.finditer(self.text)]

    @cached_property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.word_offsets]

    def words_in(self, start: int, end: int) -> range:
        """The words that overlap these characters."""
        offsets = self.word_offsets
        return range(sum(stop <= start for _, stop in offsets), sum(first < end for first, _ in offsets))

    def term_offsets(self) -> list[tuple[int, int]]:
        return [(self.word_offsets[term.words[0]][0], self.word_offsets[term.words[-1]][1]) for term in self.terms]

    def inline_offsets(self) -> list[int]:
        """For each inline element, the offset of the word after it."""
        starts = [*(start for start, _ in self.word_offsets), len(self.text)] if self.inlines else []
        return [starts[inline.position] for inline in self.inlines]


def _with_terms(sentence: Sentence, spans: Iterable[Span]) -> list[Span]:
    """A span inside a glossary term is widened to the whole term, and is restored as the term's translation."""
    terms = [
        Span("term", start, end, term.targets[0])
        for (start, end), term in zip(sentence.term_offsets(), sentence.terms, strict=True)
    ]
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        span = next((term for term in terms if term.start <= span.start and span.end <= term.end), span)
        if not kept or kept[-1].end <= span.start:
            kept.append(span)
    return kept


def mask_words(sentence: Sentence, spans: Iterable[Span]) -> Sentence:
    """The sentence with these spans masked too. Of two spans that overlap, the first is taken."""
    spans = [span for span in _with_terms(sentence, spans) if WORD_MASK not in sentence.text[span.start : span.end]]
    if not spans:
        return sentence
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(sentence.text)]
    text = WORD_MASK.join(sentence.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    old_spans = zip(
        (offset for offset, each in enumerate(sentence.text) if each == WORD_MASK), sentence.masked_spans, strict=True
    )
    masked_spans = sorted([*old_spans, *((span.start, span) for span in spans)], key=lambda masked: masked[0])

    new_starts, span_ends = [word.start() for word in WORD.finditer(text)], [span.end for span in spans]
    removed = [0, *itertools.accumulate(span.end - span.start - 1 for span in spans)]

    def word_at(offset: int) -> int:
        """The number of words of the new text that come before this offset of the old text."""
        done = bisect.bisect_right(span_ends, offset)
        offset = min(offset, spans[done].start + 1) if done < len(spans) else offset
        return bisect.bisect_left(new_starts, offset - removed[done])

    def is_free(start: int, end: int) -> bool:
        return not any(span.start < end and start < span.end for span in spans)

    offsets, terms = sentence.word_offsets, zip(sentence.terms, sentence.term_offsets(), strict=True)
    inlines = zip(sentence.inlines, sentence.inline_offsets(), strict=True)
    return Sentence(
        text,
        tuple(span for _, span in masked_spans),
        tuple(replace(inline, position=word_at(offset)) for inline, offset in inlines),
        tuple(replace(term, words=range(*map(word_at, bounds))) for term, bounds in terms if is_free(*bounds)),
        sentence.case,
        tuple(word_at(offsets[word][0]) for word in sentence.emphasized if is_free(*offsets[word])),
    )
