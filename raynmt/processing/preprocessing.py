"""From a line as someone wrote it to the sentences that a model reads, with what is needed to put it together again."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from raynmt.corpus.tokenizer import Vocabulary
from raynmt.processing import casing
from raynmt.processing.glossary import Glossary, Term
from raynmt.processing.marks import MARK_RUN, Mark, is_block_tag, role_and_name, take_out_marks
from raynmt.processing.masking import MASK, Masked, is_slot, mask
from raynmt.processing.sentences import sentence_starts
from raynmt.processing.spaces import NO_BREAK_SPACES, clean_spaces
from raynmt.processing.spans import Span, find_spans
from raynmt.processing.words import LETTER, MARK, SLOT, split_words
from raynmt.text import normalize

_LIKE_A_WORD = re.compile(r"[A-Za-z]{3,}(-[A-Za-z]+)?-\d{1,2}")  # COVID-19, SARS-CoV-2
_CHARACTERS_PER_KNOWN_TOKEN = 2


@dataclass(frozen=True)
class Sentence:
    """`text` has a SLOT for each of `slots`. Marks, terms and `shouted` count its words as `split_words` does."""

    text: str
    slots: tuple[Span, ...] = ()
    marks: tuple[Mark, ...] = ()
    terms: tuple[Term, ...] = ()
    case: casing.Case = "plain"
    shouted: tuple[int, ...] = ()
    """Words that were in capitals for emphasis, in a sentence that was not."""

    @property
    def is_plain(self) -> bool:
        """Whether the model's output is its translation, as it stands."""
        return not (self.slots or self.marks or self.terms or self.shouted or self.case == "upper")


@dataclass(frozen=True)
class Segment:
    """A part of a line: a sentence, or text to copy. `is_attached` if no space may come before it, as in `</p><p>`."""

    content: Sentence | str
    is_attached: bool = False


class Preprocessor:
    """`language` is the source's base language, such as `en`, or blank if the model names none."""

    def __init__(self, vocabulary: Vocabulary, language: str) -> None:
        self._vocabulary, self._language = vocabulary, language
        self._truecaser = casing.Truecaser(vocabulary, language)
        self._known_spaces = "".join(space for space in NO_BREAK_SPACES if space in vocabulary.ids)

    def _is_known_word(self, span: Span) -> bool:
        """A model that has met COVID-19 translates it better than a stand-in."""
        if span.kind != "code" or not _LIKE_A_WORD.fullmatch(span.text):
            return False
        return bool(self._vocabulary.encode([span.text]).lengths[0] * _CHARACTERS_PER_KNOWN_TOKEN <= len(span.text))

    def segments(self, line: str, glossary: Glossary | None, cut: Callable[[str], list[str]]) -> list[Segment]:
        """A line's parts, in order. `cut` splits a sentence that is too long for the model."""
        line = normalize(line)
        masked = mask(line, [span for span in find_spans(line) if not self._is_known_word(span)], glossary)
        if not LETTER.search(masked.text):
            return [Segment(masked.unmask())] if line else []
        text = clean_spaces(masked.text, self._known_spaces)
        masked = Masked(text, masked.spans)
        segments = []
        places = [0, *self._sentence_starts(masked), len(text)]
        parts = masked.split(text[start:end].strip() for start, end in itertools.pairwise(places))
        for start, part in zip(places, parts, strict=False):
            joint = text[max(0, start - 1) : start + 1]
            is_attached = start > 0 and MARK in joint and " " not in joint
            for content in self._contents(part, glossary, cut):
                segments.append(Segment(content, is_attached))
                is_attached = False
        return segments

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

    def _contents(
        self, part: Masked, glossary: Glossary | None, cut: Callable[[str], list[str]]
    ) -> Iterator[Sentence | str]:
        if not LETTER.search(part.text):
            yield part.unmask()
            return
        case = casing.detect_case(part.text.replace(MARK, ""), self._language)
        for piece in part.split(cut(part.text if case == "plain" else self._truecaser.truecase(part.text, case))):
            yield self._sentence(piece, case, glossary) if LETTER.search(piece.text) else piece.unmask()

    def _sentence(self, piece: Masked, case: casing.Case, glossary: Glossary | None) -> Sentence:
        text, marks = take_out_marks(piece) if MARK in piece.text else (piece.text, ())
        terms = glossary.find(split_words(text), ignore_case=case == "upper") if glossary else []
        text, shouted = self._truecaser.lower_emphasis(text) if case == "plain" else (text, ())
        slots = tuple(filter(is_slot, piece.spans)) if SLOT in text else ()
        return Sentence(text, slots, marks, tuple(terms), case, shouted)
