"""From a line as someone wrote it to its sentences, with what is needed to put it together again."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from raynmt.translation.text import casing
from raynmt.translation.text.coverage import Coverage
from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.layout import Passage, split_layout
from raynmt.translation.text.marks import MARK_RUN, is_block_tag, role_and_name, take_out_marks
from raynmt.translation.text.masking import MASK, Masked, is_slot, mask
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.sentences import sentence_starts
from raynmt.translation.text.spaces import NO_BREAK_SPACES, clean_spaces
from raynmt.translation.text.spans import Span
from raynmt.translation.text.words import LETTER, MARK, SLOT, WORD, split_words
from raynmt.vocab.tokenizer import Vocabulary

_LIKE_A_WORD = re.compile(r"[A-Za-z]{3,}(-[A-Za-z]+)?-\d{1,2}")  # COVID-19, SARS-CoV-2
_CHARACTERS_PER_KNOWN_TOKEN = 2
_LONGEST_ROW_OF_NUMBERS = 10_000  # Characters.
_FRACTION_BAR = re.compile(r"(?:(?<=\d)|(?<=\d ))/ ?\d")
_UNITS = "%‰°′″"

Cut = Callable[[str], list[str]]
"""Splits a sentence that is too long for the model."""


@dataclass(frozen=True)
class Segment:
    """A part of a line: a sentence, or text to copy. `is_attached` if no space may come before it, as in `</p><p>`."""

    content: Sentence | str
    is_attached: bool = False


class Preprocessor:
    """`language` is the source's base language, such as `en`, or blank if the model names none.

    `in_target_form` rewrites numbers for the target language.
    """

    def __init__(
        self, vocabulary: Vocabulary, coverage: Coverage, language: str, in_target_form: Callable[[str], str]
    ) -> None:
        self._coverage, self._language, self._in_target_form = coverage, language, in_target_form
        self._known_spaces = "".join(space for space in NO_BREAK_SPACES if space in vocabulary.ids)

    def _is_known_word(self, span: Span) -> bool:
        """A model that has met COVID-19 translates it better than a stand-in."""
        is_like_a_word = span.kind == "code" and bool(_LIKE_A_WORD.fullmatch(span.text))
        return is_like_a_word and self._coverage.piece_length(span.text) >= _CHARACTERS_PER_KNOWN_TOKEN

    def segments(
        self, line: str, spans: list[Span], glossary: Glossary | None, cut: Cut, split: bool = True
    ) -> list[Segment]:
        """A line's parts, in order. `spans` are its protected ones. Without `split`, a passage is one sentence."""
        segments = []
        for part in filter(None, split_layout(line, spans)):
            if isinstance(part, str):
                segments.append(Segment(part, is_attached=True))
            else:
                first, *others = self._passage(part, glossary, cut, split)
                segments += [replace(first, is_attached=True), *others]
        return segments

    def _passage(self, passage: Passage, glossary: Glossary | None, cut: Cut, split: bool) -> Iterator[Segment]:
        masked = mask(passage.text, [span for span in passage.spans if not self._is_known_word(span)], glossary)
        if not LETTER.search(masked.text):
            yield Segment(self._copied(masked))
            return
        text = clean_spaces(masked.text, self._known_spaces)
        masked = Masked(text, masked.spans)
        places = [0, *(self._sentence_starts(masked) if split else ()), len(text)]
        parts = masked.split(text[start:end].strip() for start, end in itertools.pairwise(places))
        for start, part in zip(places, parts, strict=False):
            joint = text[max(0, start - 1) : start + 1]
            is_attached = start > 0 and MARK in joint and " " not in joint
            for content in self._contents(part, glossary, cut):
                yield Segment(content, is_attached)
                is_attached = False

    def _copied(self, part: Masked) -> str:
        """Text without letters needs no model. Its numbers must keep their values, though, as `1,500` would not."""
        is_short = len(part.text) <= _LONGEST_ROW_OF_NUMBERS
        return Masked(self._in_target_form(part.text) if is_short else part.text, part.spans).unmask()

    def _sentence_starts(self, line: Masked) -> list[int]:
        if MARK not in line.text:
            return sentence_starts(line.text, self._language)
        # The splitter reads marks as spaces. Opening tags then go with the next sentence, and the rest stay behind.
        starts = set(sentence_starts(line.text.replace(MARK, " "), self._language))
        span_at = {found.start(): span for found, span in zip(MASK.finditer(line.text), line.spans, strict=True)}
        for run in MARK_RUN.finditer(line.text):
            places = range(run.start(), run.end() + 1)
            spans = {place: span_at[place] for place in places[:-1] if place in span_at}
            if starts.isdisjoint(places) and not any(map(is_block_tag, spans.values())):
                continue
            starts.difference_update(places)
            if run.start() > 0 and run.end() < len(line.text):
                opening = (place for place, span in spans.items() if role_and_name(span)[0] == "open")
                starts.add(next(opening, run.end()))
        return sorted(starts)

    def _contents(self, part: Masked, glossary: Glossary | None, cut: Cut) -> Iterator[Sentence | str]:
        if not LETTER.search(part.text):
            yield self._copied(part)
            return
        case = casing.detect_case(part.text.replace(MARK, ""), self._language)
        part = self._mask_punctuation(part, glossary)
        # Capitals take more tokens than the model will get, so the length is measured without them.
        measured = part.text if case == "plain" else casing.to_lower(part.text, self._language)
        pieces, done = [], 0
        for piece in cut(measured):
            done = measured.index(piece, done) + len(piece)
            pieces.append(part.text[done - len(piece) : done])
        for masked in part.split(pieces):
            yield self._sentence(masked, case, glossary) if LETTER.search(masked.text) else self._copied(masked)

    def _mask_punctuation(self, part: Masked, glossary: Glossary | None) -> Masked:
        """Punctuation that the model cannot read gets a plain form, or else is placed between words as a tag is.

        That of a term stays, since terms are looked up as they were typed.
        """
        if not (unreadable := self._coverage.unreadable(part.text)):
            return part
        words = list(WORD.finditer(part.text))
        terms = glossary.find([word[0] for word in words]) if glossary else []
        in_terms = {words[index].start() for term in terms for index in term.words}
        old_spans, spans, characters = iter(part.spans), [], list(part.text)
        for place, character in enumerate(part.text):
            if character in (SLOT, MARK):
                spans.append(next(old_spans))
            elif character not in unreadable or place in in_terms:
                continue
            elif plain := self._coverage.plain_form(character):
                characters[place] = plain
            elif _lies_between_words(part.text, place):
                spans.append(Span("punctuation", place, place + 1, character))
                characters[place] = MARK
        return Masked(re.sub(" +", " ", "".join(characters)).strip(" "), tuple(spans))

    def _sentence(self, piece: Masked, case: casing.Case, glossary: Glossary | None) -> Sentence:
        text, marks = take_out_marks(piece) if MARK in piece.text else (piece.text, ())
        terms = glossary.find(split_words(text), ignore_case=case == "upper") if glossary else []
        slots = tuple(filter(is_slot, piece.spans)) if SLOT in text else ()
        return Sentence(text, slots, marks, tuple(terms), case)


def _lies_between_words(text: str, place: int) -> bool:
    """Whether the character is punctuation, and no part of a word or a number, as it is in `5:30` and `x^2`."""
    character, before, after = text[place], text[place - 1 : place], text[place + 1 : place + 2]
    is_punctuation = unicodedata.category(character) in ("Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "So", "Sk")
    is_inside = before.isalnum() and after.isalnum() and not (before + after).isalpha()
    is_minus = character in "-–" and after.isdigit()
    is_fraction = bool(_FRACTION_BAR.match(text, place))
    return is_punctuation and character not in _UNITS and not (is_inside or is_minus or is_fraction)
