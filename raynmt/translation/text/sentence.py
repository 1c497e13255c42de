"""A sentence on its way to the model, and carrying some of its words across in slots."""

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from raynmt.translation.text.casing import Case
from raynmt.translation.text.glossary import Term
from raynmt.translation.text.marks import Mark
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import SLOT, WORD

CARRIED_KINDS = ("word", "quantity", "sign")


@dataclass(frozen=True)
class Sentence:
    """`text` has a SLOT for each of `slots`. Marks, terms and `shouted` count its words as `split_words` does."""

    text: str
    slots: tuple[Span, ...] = ()
    marks: tuple[Mark, ...] = ()
    terms: tuple[Term, ...] = ()
    case: Case = "plain"
    """The case that it was typed in."""
    shouted: tuple[int, ...] = ()
    """Words that were in capitals for emphasis, in a sentence that was not."""

    @property
    def is_plain(self) -> bool:
        """Whether the model's output is its translation, as it stands."""
        return not (self.slots or self.marks or self.terms or self.shouted or self.case == "upper")

    def word_places(self) -> list[tuple[int, int]]:
        return [word.span() for word in WORD.finditer(self.text)]

    def words_in(self, start: int, end: int) -> range:
        """The words that have any of these characters."""
        places = self.word_places()
        return range(sum(stop <= start for _, stop in places), sum(first < end for first, _ in places))

    def term_places(self) -> list[tuple[int, int]]:
        places = self.word_places() if self.terms else []
        return [(places[term.words[0]][0], places[term.words[-1]][1]) for term in self.terms]

    def mark_places(self) -> list[int]:
        """For each mark, the start of the word after it."""
        starts = [*(start for start, _ in self.word_places()), len(self.text)] if self.marks else []
        return [starts[mark.position] for mark in self.marks]


def _with_terms(sentence: Sentence, spans: Iterable[Span]) -> list[Span]:
    """A term that holds a carried word is carried whole, in its translation."""
    terms = [
        Span("term", *place, term.targets[0])
        for place, term in zip(sentence.term_places(), sentence.terms, strict=True)
    ]
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        span = next((term for term in terms if term.start <= span.start and span.end <= term.end), span)
        if not kept or kept[-1].end <= span.start:
            kept.append(span)
    return kept


def carry(sentence: Sentence, spans: Iterable[Span]) -> Sentence:
    """The sentence with a slot for each span. Of two spans that overlap, the first is taken."""
    spans = [span for span in _with_terms(sentence, spans) if SLOT not in sentence.text[span.start : span.end]]
    if not spans:
        return sentence
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(sentence.text)]
    text = SLOT.join(sentence.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    old_slots = zip((place for place, each in enumerate(sentence.text) if each == SLOT), sentence.slots, strict=True)
    slots = sorted([*old_slots, *((span.start, span) for span in spans)], key=lambda slot: slot[0])

    new_starts, span_ends = [word.start() for word in WORD.finditer(text)], [span.end for span in spans]
    removed = [0, *itertools.accumulate(span.end - span.start - 1 for span in spans)]

    def word_at(place: int) -> int:
        """The number of new words before this place of the old text."""
        done = bisect.bisect_right(span_ends, place)
        place = min(place, spans[done].start + 1) if done < len(spans) else place
        return bisect.bisect_left(new_starts, place - removed[done])

    def is_free(start: int, end: int) -> bool:
        return not any(span.start < end and start < span.end for span in spans)

    places, terms = sentence.word_places(), zip(sentence.terms, sentence.term_places(), strict=True)
    marks = zip(sentence.marks, sentence.mark_places(), strict=True)
    return Sentence(
        text,
        tuple(span for _, span in slots),
        tuple(replace(mark, position=word_at(place)) for mark, place in marks),
        tuple(replace(term, words=range(*map(word_at, place))) for term, place in terms if is_free(*place)),
        sentence.case,
        tuple(word_at(places[word][0]) for word in sentence.shouted if is_free(*places[word])),
    )
