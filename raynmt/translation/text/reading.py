"""The ways in which a model may be given a sentence: in which case, and with which of its words carried across."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import regex

from raynmt.translation.text import casing
from raynmt.translation.text.coverage import Coverage
from raynmt.translation.text.glossary import Term
from raynmt.translation.text.names import names_by_context
from raynmt.translation.text.numerals import DIGITS, MINUS
from raynmt.translation.text.sentence import Sentence, carry
from raynmt.translation.text.spans import Kind, Span
from raynmt.translation.text.words import SLOT, UNSPACED_SCRIPTS

_SIGN = rf"[\p{{Sm}}\p{{Sc}}--{SLOT}]"
_UNIT = r"(?:[°º]\s?[CF]\b|[%‰°′″℃℉\p{Sc}]|[µμΩÅ]\p{LC}{0,3}\b|\p{LC}{1,3}\p{No})"
_NUMBER = rf"(?:{MINUS})?(?:{DIGITS}(?:(?:\s?/\s?|[^\w\s{SLOT}]){DIGITS})*+|\p{{No}})[\p{{No}}⁻⁺]*+"
_LETTER = rf"[[\p{{L}}\p{{M}}]--{UNSPACED_SCRIPTS}]"
# What is carried across as one, if the model cannot read some of it.
_PARTS = regex.compile(
    rf"""
    (?P<quantity> (?:{_SIGN}\s?){{0,2}} {_NUMBER} (?:\s?{_UNIT})? (?:\s?\p{{Sm}}\s?{_NUMBER}(?:\s?{_UNIT})?)*+ )
    | (?P<word> {_LETTER} (?:{_LETTER}|[\d\p{{No}}]|[\\^_·](?=\w)|(?<=\d)[.,]\d)*+ | {UNSPACED_SCRIPTS}\p{{M}}*+ )
    | (?P<sign> [^\s{SLOT}] )
    """,
    regex.VERBOSE | regex.V1,
)


@dataclass(frozen=True)
class Reading:
    """How the model gets a sentence. The places of `carried` and `emphasis` are in the sentence as it was typed."""

    case: Literal["typed", "true", "lower"] = "typed"
    """"true" keeps the capitals that may be a name's, and "lower" keeps only those that surely are."""
    carried: tuple[Span, ...] = ()
    emphasis: tuple[Span, ...] = ()
    """Words in capitals that are lowered, and whose translations get the capitals."""
    terms: tuple[Term, ...] = ()
    is_long: bool = False
    """Whether the limit on the translation's length is raised."""


class Reader:
    """`in_target_form` rewrites a quantity for the target language."""

    def __init__(
        self, coverage: Coverage, truecaser: casing.Truecaser, language: str, in_target_form: Callable[[str], str]
    ) -> None:
        self._coverage, self._truecaser, self._language = coverage, truecaser, language
        self._in_target_form = in_target_form

    def read(self, typed: Sentence, reading: Reading) -> Sentence:
        """What the model gets. Whatever it cannot read is always carried across."""
        text = self._cased(typed, reading)
        shouted = tuple(typed.words_in(span.start, span.end).start for span in reading.emphasis)
        terms = tuple(sorted(typed.terms + reading.terms, key=lambda term: term.words.start))
        sentence = replace(typed, text=text, shouted=shouted, terms=terms)
        spans = [*self._unreadable(sentence, typed.text), *reading.carried]
        return carry(sentence, self._joined(sentence, typed.text, spans)) if spans else sentence

    def _cased(self, typed: Sentence, reading: Reading) -> str:
        text = typed.text
        if reading.case != "typed":
            names = {place for name in names_by_context(text) for place in range(name.start, name.end)}
            text = self._truecaser.truecase(text, typed.case, names, keeps_names=reading.case == "true")
        for span in reading.emphasis:
            word = casing.to_lower(text[span.start : span.end], self._language)
            text = text[: span.start] + (word if span.start else text[0] + word[1:]) + text[span.end :]
        if text[:1].isupper() and self._coverage.unreadable(text[0]):
            first, _, rest = text.partition(" ")
            lower = casing.to_lower(first, self._language)
            if self._coverage.is_word(lower):  # A common word that only starts the sentence.
                text = f"{lower} {rest}".rstrip()
        return text

    def _unreadable(self, sentence: Sentence, typed: str) -> Iterator[Span]:
        text = sentence.text
        unreadable = self._coverage.unreadable(text)
        for found in _PARTS.finditer(text) if unreadable else ():
            if not unreadable.isdisjoint(found[0]):
                yield from self._between_marks(sentence, typed, found.lastgroup, *found.span())
        for start, end in self._coverage.unknown_words(text):
            yield Span("quantity" if text[start].isdigit() else "word", start, end, typed[start:end])

    def _between_marks(self, sentence: Sentence, typed: str, kind: Kind, start: int, end: int) -> Iterator[Span]:
        """A tag inside a quantity, as in `<b>5</b> µg`, stays where it is."""
        cuts = sorted({place for place in sentence.mark_places() if start < place < end})
        for first, last in zip([start, *cuts], [*cuts, end], strict=True):
            part = typed[first:last].rstrip()
            yield Span(kind, first, first + len(part), self._in_target_form(part) if kind == "quantity" else part)

    def _joined(self, sentence: Sentence, typed: str, spans: list[Span]) -> list[Span]:
        """Neighbours share a slot, so that the model can neither part `Antonín Dvořák` nor move a sign."""
        borders = {*sentence.mark_places(), *(edge for place in sentence.term_places() for edge in place)}
        joined: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            last = joined[-1] if joined else None
            if last and span.start < last.end:
                if span.end > last.end:
                    text = typed[last.start : span.end]
                    joined[-1] = replace(last, end=span.end, text=self._in_target_form(text))
            elif last and typed[last.end : span.start] in ("", " ", "-") and borders.isdisjoint((last.end, span.start)):
                kind = next(each for each in ("word", "quantity", "sign") if each in (last.kind, span.kind))
                text = last.text + typed[last.end : span.start] + span.text
                joined[-1] = Span(last.kind if last.kind == kind else span.kind, last.start, span.end, text)
            else:
                joined.append(span)
        return joined
