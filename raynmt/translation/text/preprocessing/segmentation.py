"""Segmenting a line into the sentences to translate, and the text between them that is only copied."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from raynmt.translation.text import truecasing
from raynmt.translation.text.coverage import VocabularyCoverage
from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.preprocessing.layout import Passage, split_layout
from raynmt.translation.text.preprocessing.masking import (
    ANY_MASK,
    INLINE_RUN,
    Masked,
    extract_inlines,
    is_block_tag,
    is_word_like,
    mask,
    role_and_name,
)
from raynmt.translation.text.preprocessing.sentence_splitting import sentence_starts
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import (
    INLINE_MASK,
    LETTER,
    WORD,
    WORD_MASK,
    clean_spaces,
    split_words,
)

_LIKE_A_WORD = re.compile(r"[A-Za-z]{3,}(-[A-Za-z]+)?-\d{1,2}")  # COVID-19, SARS-CoV-2
_CHARACTERS_PER_KNOWN_TOKEN = 2
_LONGEST_ROW_OF_NUMBERS = 10_000  # Characters.
_FRACTION_BAR = re.compile(r"(?:(?<=\d)|(?<=\d ))/ ?\d")
_UNITS = "%‰°′″"

Splitter = Callable[[str], list[str]]
"""Splits a sentence into pieces that fit the model's length limit."""


@dataclass(frozen=True)
class Segment:
    """A part of a line: a sentence, or text to copy. `is_attached` if no space may come before it, as in `</p><p>`."""

    content: Sentence | str
    is_attached: bool = False


class Preprocessor:
    """`language` is the source's base language, such as `en`, or blank if the model names none.

    `in_target_form` rewrites numbers for the target language.
    """

    def __init__(self, coverage: VocabularyCoverage, language: str, in_target_form: Callable[[str], str]) -> None:
        self._coverage, self._language, self._in_target_form = coverage, language, in_target_form

    def _is_known_word(self, span: Span) -> bool:
        """A model that was trained on COVID-19 translates it better than it does a placeholder."""
        is_like_a_word = span.kind == "code" and bool(_LIKE_A_WORD.fullmatch(span.text))
        return is_like_a_word and self._coverage.piece_length(span.text) >= _CHARACTERS_PER_KNOWN_TOKEN

    def segments(
        self, line: str, spans: list[Span], glossary: Glossary | None, split_long: Splitter, split: bool = True
    ) -> list[Segment]:
        """A line's segments, in order. `spans` are its protected spans. Without `split`, a passage is one sentence."""
        segments = []
        for part in filter(None, split_layout(line, spans)):
            if isinstance(part, str):
                segments.append(Segment(part, is_attached=True))
            else:
                first, *others = self._passage(part, glossary, split_long, split)
                segments += [replace(first, is_attached=True), *others]
        return segments

    def _passage(
        self, passage: Passage, glossary: Glossary | None, split_long: Splitter, split: bool
    ) -> Iterator[Segment]:
        masked = mask(passage.text, [span for span in passage.spans if not self._is_known_word(span)], glossary)
        if not LETTER.search(masked.text):
            yield Segment(self._copied(masked))
            return
        text = clean_spaces(masked.text, self._coverage.no_break_spaces)
        masked = Masked(text, masked.spans)
        offsets = [0, *(masked_sentence_starts(masked, self._language) if split else ()), len(text)]
        parts = masked.split(text[start:end].strip() for start, end in itertools.pairwise(offsets))
        for start, part in zip(offsets, parts, strict=False):
            joint = text[max(0, start - 1) : start + 1]
            is_attached = start > 0 and INLINE_MASK in joint and " " not in joint
            for content in self._contents(part, glossary, split_long):
                yield Segment(content, is_attached)
                is_attached = False

    def _copied(self, part: Masked) -> str:
        """Text without letters needs no model, but its numbers are localized, or `1,500` would change its value."""
        is_short = len(part.text) <= _LONGEST_ROW_OF_NUMBERS
        return Masked(self._in_target_form(part.text) if is_short else part.text, part.spans).unmask()

    def _contents(self, part: Masked, glossary: Glossary | None, split_long: Splitter) -> Iterator[Sentence | str]:
        if not LETTER.search(part.text):
            yield self._copied(part)
            return
        case = truecasing.detect_case(part.text.replace(INLINE_MASK, ""), self._language)
        part = self._mask_punctuation(part, glossary)
        # Capitals take more tokens than the truecased text will, so the length is measured in lower case.
        measured = part.text if case == "plain" else truecasing.to_lower(part.text, self._language)
        pieces, done = [], 0
        for piece in split_long(measured):
            done = measured.index(piece, done) + len(piece)
            pieces.append(part.text[done - len(piece) : done])
        for masked in part.split(pieces):
            yield self._sentence(masked, case, glossary) if LETTER.search(masked.text) else self._copied(masked)

    def _mask_punctuation(self, part: Masked, glossary: Glossary | None) -> Masked:
        """Replace unreadable punctuation with a plain form, or else make it an inline element, as a tag is.

        Punctuation inside a glossary term stays, since terms are matched against the original text.
        """
        if not (unreadable := self._coverage.unreadable(part.text)):
            return part
        words = list(WORD.finditer(part.text))
        terms = glossary.find([word[0] for word in words]) if glossary else []
        in_terms = {words[index].start() for term in terms for index in term.words}
        old_spans, spans, characters = iter(part.spans), [], list(part.text)
        for offset, character in enumerate(part.text):
            if character in (WORD_MASK, INLINE_MASK):
                spans.append(next(old_spans))
            elif character not in unreadable or offset in in_terms:
                continue
            elif plain := self._coverage.plain_form(character):
                characters[offset] = plain
            elif _lies_between_words(part.text, offset):
                spans.append(Span("punctuation", offset, offset + 1, character))
                characters[offset] = INLINE_MASK
        return Masked(re.sub(" +", " ", "".join(characters)).strip(" "), tuple(spans))

    def _sentence(self, piece: Masked, case: truecasing.Case, glossary: Glossary | None) -> Sentence:
        text, inlines = extract_inlines(piece) if INLINE_MASK in piece.text else (piece.text, ())
        terms = glossary.find(split_words(text), ignore_case=case == "upper") if glossary else []
        masked_spans = tuple(filter(is_word_like, piece.spans)) if WORD_MASK in text else ()
        return Sentence(text, masked_spans, inlines, tuple(terms), case)


def masked_sentence_starts(line: Masked, language: str) -> list[int]:
    """Where each sentence but the first starts in `line.text`."""
    if INLINE_MASK not in line.text:
        return sentence_starts(line.text, language)
    # The splitter reads inline elements as spaces. Opening tags go with the next sentence, and others stay behind.
    starts = set(sentence_starts(line.text.replace(INLINE_MASK, " "), language))
    span_at = {found.start(): span for found, span in zip(ANY_MASK.finditer(line.text), line.spans, strict=True)}
    for run in INLINE_RUN.finditer(line.text):
        offsets = range(run.start(), run.end() + 1)
        spans = {offset: span_at[offset] for offset in offsets[:-1] if offset in span_at}
        if starts.isdisjoint(offsets) and not any(map(is_block_tag, spans.values())):
            continue
        starts.difference_update(offsets)
        if run.start() > 0 and run.end() < len(line.text):
            opening = (offset for offset, span in spans.items() if role_and_name(span)[0] == "open")
            starts.add(next(opening, run.end()))
    return sorted(starts)


def _lies_between_words(text: str, offset: int) -> bool:
    """Whether the character is punctuation that is not part of a word or a number, as it is in `5:30` and `x^2`."""
    character, before, after = text[offset], text[offset - 1 : offset], text[offset + 1 : offset + 2]
    is_punctuation = unicodedata.category(character) in ("Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "So", "Sk")
    is_inside = before.isalnum() and after.isalnum() and not (before + after).isalpha()
    is_minus = character in "-–" and after.isdigit()
    is_fraction = bool(_FRACTION_BAR.match(text, offset))
    return is_punctuation and character not in _UNITS and not (is_inside or is_minus or is_fraction)
