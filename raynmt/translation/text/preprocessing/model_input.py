"""The last step before the model: truecasing a sentence, and masking the words that the model cannot be given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import regex

from raynmt.translation.memory.match import Unit
from raynmt.translation.text import truecasing
from raynmt.translation.text.checks.names import names_by_context
from raynmt.translation.text.checks.numerals import DIGITS, MINUS
from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.glossary import Term
from raynmt.translation.text.sentence import Sentence, mask_words
from raynmt.translation.text.spans import Kind, Span
from raynmt.translation.text.words import UNSPACED_SCRIPTS, WORD_MASK

_SIGN = rf"[\p{{Sm}}\p{{Sc}}--{WORD_MASK}]"
_UNIT = r"(?:[°º]\s?[CF]\b|[%‰°′″℃℉\p{Sc}]|[µμΩÅ]\p{LC}{0,3}\b|\p{LC}{1,3}\p{No})"
_NUMBER = rf"(?:{MINUS})?(?:{DIGITS}(?:(?:\s?/\s?|[^\w\s{WORD_MASK}]){DIGITS})*+|\p{{No}})[\p{{No}}⁻⁺]*+"
_LETTER = rf"[[\p{{L}}\p{{M}}]--{UNSPACED_SCRIPTS}]"
# The units of masking: if the model cannot read a part of one, all of it is masked.
_PARTS = regex.compile(
    rf"""
    (?P<quantity> (?:{_SIGN}\s?){{0,2}} {_NUMBER} (?:\s?{_UNIT})? (?:\s?\p{{Sm}}\s?{_NUMBER}(?:\s?{_UNIT})?)*+ )
    | (?P<word> {_LETTER} (?:{_LETTER}|[\d\p{{No}}]|[\\^_·](?=\w)|(?<=\d)[.,]\d)*+ | {UNSPACED_SCRIPTS}\p{{M}}*+ )
    | (?P<sign> [^\s{WORD_MASK}] )
    """,
    regex.VERBOSE | regex.V1,
)


@dataclass(frozen=True)
class InputVariant:
    """One way to present a sentence to the model. A repair retries the sentence in another.

    The offsets of `masked_words` and `emphasis` are in the original sentence.
    """

    is_truecased: bool = False
    is_capitalized: bool = False
    """Whether its first letter becomes a capital."""
    masked_words: tuple[Span, ...] = ()
    """Words and numbers to mask, since an earlier attempt lost them."""
    emphasis: tuple[Span, ...] = ()
    """Words in capitals that are lowered, and whose translations get the capitals."""
    terms: tuple[Term, ...] = ()
    """Terms that the translation must contain, besides the glossary's."""
    has_raised_limit: bool = False
    """Whether the limit on the translation's length is raised."""
    units: tuple[Unit, ...] = ()
    """The near matches in a translation memory that steer the search."""


class InputBuilder:
    """Applies an `InputVariant` to a sentence. `in_target_form` rewrites a quantity for the target language."""

    def __init__(self, coverage: VocabularyCoverage, language: str, in_target_form: Callable[[str], str]) -> None:
        self._coverage, self._language, self._in_target_form = coverage, language, in_target_form
        self._truecaser = truecasing.Truecaser(coverage, language)

    def build(self, original: Sentence, variant: InputVariant) -> Sentence:
        """The sentence for the model. Whatever its vocabulary cannot encode is masked in every variant."""
        text = self._cased(original, variant)
        emphasized = tuple(original.words_in(span.start, span.end).start for span in variant.emphasis)
        terms = tuple(sorted(original.terms + variant.terms, key=lambda term: term.words.start))
        sentence = replace(original, text=text, emphasized=emphasized, terms=terms)
        spans = [*self._unreadable(sentence, original.text), *variant.masked_words]
        return mask_words(sentence, self._joined(sentence, original.text, spans)) if spans else sentence

    def _cased(self, original: Sentence, variant: InputVariant) -> str:
        text = original.text
        if variant.is_truecased:
            names = {offset for name in names_by_context(text) for offset in range(name.start, name.end)}
            text = self._truecaser.truecase(text, original.case, names)
        for span in variant.emphasis:
            word = truecasing.to_lower(text[span.start : span.end], self._language)
            text = text[: span.start] + (word if span.start else text[0] + word[1:]) + text[span.end :]
        if variant.is_capitalized:
            text = truecasing.to_upper(text[0], self._language)[0] + text[1:]
        if text[:1].isupper() and self._coverage.unreadable(text[0]):
            first, _, rest = text.partition(" ")
            lower = truecasing.to_lower(first, self._language)
            if self._coverage.is_word(lower):  # A common word that only starts the sentence.
                text = f"{lower} {rest}".rstrip()
        return text

    def _unreadable(self, sentence: Sentence, original: str) -> Iterator[Span]:
        text = sentence.text
        unreadable = self._coverage.unreadable(text)
        for found in _PARTS.finditer(text) if unreadable else ():
            if not unreadable.isdisjoint(found[0]):
                yield from self._between_inlines(sentence, original, found.lastgroup, *found.span())
        for start, end in self._coverage.unknown_words(text):
            yield Span("quantity" if text[start].isdigit() else "word", start, end, original[start:end])

    def _between_inlines(self, sentence: Sentence, original: str, kind: Kind, start: int, end: int) -> Iterator[Span]:
        """Split a span at its inline elements, so that the tag in `<b>5</b> µg` keeps its position."""
        cuts = sorted({offset for offset in sentence.inline_offsets() if start < offset < end})
        for first, last in zip([start, *cuts], [*cuts, end], strict=True):
            part = original[first:last].rstrip()
            yield Span(kind, first, first + len(part), self._in_target_form(part) if kind == "quantity" else part)

    def _joined(self, sentence: Sentence, original: str, spans: list[Span]) -> list[Span]:
        """Adjacent spans share one mask, so that the model can neither split `Antonín Dvořák` nor move a sign."""
        borders = {*sentence.inline_offsets(), *(edge for bounds in sentence.term_offsets() for edge in bounds)}
        joined: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            last = joined[-1] if joined else None
            if last and span.start < last.end:
                if span.end > last.end:
                    text = original[last.start : span.end]
                    joined[-1] = replace(last, end=span.end, text=self._in_target_form(text))
            elif (
                last
                and original[last.end : span.start] in ("", " ", "-")
                and borders.isdisjoint((last.end, span.start))
            ):
                kind = next(each for each in ("word", "quantity", "sign") if each in (last.kind, span.kind))
                text = last.text + original[last.end : span.start] + span.text
                joined[-1] = Span(last.kind if last.kind == kind else span.kind, last.start, span.end, text)
            else:
                joined.append(span)
        return joined
