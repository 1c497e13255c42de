"""Turning a model's output into a sentence's translation, by restoring spans, terms, capitals and inline elements."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from raynmt.translation.text.checks.checker import TranslationWarning
from raynmt.translation.text.glossary import Term
from raynmt.translation.text.placeholders import fill_masks, find_placeholders
from raynmt.translation.text.postprocessing.detokenization import Word, detokenize, fix_restored_words, space_between
from raynmt.translation.text.postprocessing.tag_projection import (
    ALIGNED,
    PhraseBoundaries,
    TagProjector,
    best_range,
    best_split,
    enclosed_words,
)
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.truecasing import to_upper
from raynmt.translation.text.words import (
    APOSTROPHES,
    CLAUSE_ENDS,
    UNSPACED,
    WORD,
    WORD_MASK,
    find_phrase,
    fold,
    is_punctuation,
    split_words,
)

_NEAR, _LARGEST_GROUP = 2, 4  # Words.


class Draft:
    """A model's `output` for a sentence whose masks held `placeholders`, split into `words`.

    The placeholders and glossary terms that the output contains are resolved at once. The others are listed in
    `missing_masks` and `missing_terms`, and `finish` inserts them by word alignment.
    """

    def __init__(self, sentence: Sentence, placeholders: Sequence[str], output: str) -> None:
        self.sentence, self.placeholders, self.output = sentence, placeholders, output
        self._source_words = sentence.words
        self._mask_words = [range(i, i + 1) for i, word in enumerate(self._source_words) if word == WORD_MASK]
        self.words: list[Word] = []
        self.missing_masks = list(range(len(sentence.masked_spans)))
        self._read_output()
        self.missing_terms = [term for term in sentence.terms if not self._claim(term)]

    def _read_output(self) -> None:
        done = 0
        for start, end, placeholder in find_placeholders(self.output, self.placeholders):
            self._add_words(done, start)
            mask = next((mask for mask in self.missing_masks if self.placeholders[mask] == placeholder), None)
            if mask is None:  # The model repeated the placeholder.
                self.words.append(Word("", "", end))
            else:
                self.missing_masks.remove(mask)
                self.words.append(self._restored_word(mask, self._space_before(start), end))
            done = end
        self._add_words(done, len(self.output))
        self.words = [word for word in self.words if word.text]

    def _restored_word(self, mask: int, space: str = " ", end: int = 0) -> Word:
        span = self.sentence.masked_spans[mask]
        return Word(span.text, space, end, self._mask_words[mask], span)

    def _space_before(self, start: int) -> str:
        return self.output[self.words[-1].end : start] if self.words else ""

    def _add_words(self, start: int, end: int) -> None:
        for found in WORD.finditer(self.output, start, end):
            self.words.append(Word(found[0], self._space_before(found.start()), found.end()))

    def _claim(self, term: Term) -> bool:
        """If the output contains the term, merge it into one word with the glossary's capitals, and return True."""
        unclaimed = ["" if word.source else fold(word.text) for word in self.words]
        for target in term.targets:
            for found in find_phrase(unclaimed, [fold(word) for word in split_words(target)]):
                text = self._cased(target, found.start)
                self.words[found.start : found.stop] = [
                    Word(text, self.words[found.start].space, self.words[found[-1]].end, term.words)
                ]
                return True
        return False

    def _cased(self, term: str, position: int) -> str:
        """A term in lower case takes a capital at the start of a sentence."""
        starts_sentence = all(is_punctuation(word.text) for word in self.words[:position])
        is_capitalized = position < len(self.words) and self.words[position].text[0].isupper()
        return term[0].upper() + term[1:] if starts_sentence and is_capitalized and term.islower() else term

    @cached_property
    def _source_end(self) -> int:
        """The number of source words before the final punctuation."""
        return len(self._source_words) - _count_leading(map(is_punctuation, reversed(self._source_words)))

    def _edges(self) -> dict[int, int]:
        """Source position -> target position, for the start, the end, and the start of the final punctuation."""
        closing = _count_leading(is_punctuation(word.text) and not word.source for word in reversed(self.words))
        return {self._source_end: len(self.words) - closing, len(self._source_words): len(self.words), 0: 0}

    @property
    def needs_alignment(self) -> bool:
        edges = self._edges()
        known = {position for source in self._known_sources().values() for position in source}
        has_inner_inlines = any(
            not {enclosed.start, enclosed.stop} <= edges.keys() and not (enclosed and known.issuperset(enclosed))
            for enclosed in enclosed_words(self.sentence.inlines)
        )
        has_work = self.missing_masks or self.missing_terms or self.sentence.emphasized or has_inner_inlines
        return bool(has_work and self.words)

    @property
    def source(self) -> str:
        """The text that the model read."""
        return fill_masks(self.sentence.text, self.placeholders)

    @property
    def prose(self) -> str:
        """The text to check, with a WORD_MASK for each protected span and term. Missing words come at its end."""
        missing = [self._restored_word(mask) for mask in self.missing_masks]
        parts = (word.space + (WORD_MASK if word.source and not word.is_language else word.text) for word in self.words)
        return " ; ".join(["".join(parts), *(word.text for word in missing if word.is_language)])

    def competitors(self, alignment: np.ndarray) -> list[str]:
        """The word that the model chose instead of each missing term: the longest of those aligned to it."""
        found = []
        for term in self.missing_terms:
            weights = alignment[:, term.words.start : term.words.stop].sum(1)
            own = [
                word.text
                for word, weight in zip(self.words, weights, strict=True)
                if weight > ALIGNED and not word.source
            ]
            found += [fold(max(own, key=len))] if own else []
        return found

    def with_terms(self, alignment: np.ndarray) -> str:
        """The output, with the missing terms written over the model's own words."""
        masked_spans = tuple(
            replace(span, text=text) for span, text in zip(self.sentence.masked_spans, self.placeholders, strict=True)
        )
        copy = Draft(replace(self.sentence, masked_spans=masked_spans), self.placeholders, self.output)
        for term in copy.missing_terms:
            alignment = copy._insert(alignment, Word(term.targets[0], " ", 0, term.words))
        return detokenize(copy.words, [])

    def is_improved_by(self, output: str, competitors: Sequence[str]) -> bool:
        """Whether `output` has every term instead of its competitor, and not merely added somewhere else."""
        other = Draft(self.sentence, self.placeholders, output)
        ours, theirs = ([fold(word.text) for word in draft.words if not word.source] for draft in (self, other))
        is_whole = not other.missing_terms and len(other.missing_masks) <= len(self.missing_masks)
        return is_whole and all(theirs.count(competitor) < ours.count(competitor) for competitor in competitors)

    def word_groups(self) -> list[range]:
        """The groups of source words to align as one, to save passes. Words near something to insert stay single."""
        positions = [inline.position for inline in self.sentence.inlines] + list(self.sentence.emphasized)
        positions += [self._mask_words[mask].start for mask in self.missing_masks]
        positions += [position for term in self.missing_terms for position in term.words]
        near = {index for position in positions for index in range(position - _NEAR, position + _NEAR)}
        groups: list[range] = []
        for index in range(len(self._source_words)):
            if groups and near.isdisjoint((index - 1, index)) and len(groups[-1]) < _LARGEST_GROUP:
                groups[-1] = range(groups[-1].start, index + 1)
            else:
                groups.append(range(index, index + 1))
        return groups

    def source_without(self, words: range) -> str:
        """The text that the model read, without these words."""
        text, offsets = self.sentence.text, self.sentence.word_offsets
        before, after = text[: offsets[words[0]][0]], text[offsets[words[-1]][1] :]
        kept = [
            *self.placeholders[: before.count(WORD_MASK)],
            *self.placeholders[len(self.placeholders) - after.count(WORD_MASK) :],
        ]
        return " ".join(fill_masks(before + after, kept).split())

    def finish(
        self, alignment: np.ndarray | None, language: str, keep_case: Collection[str] = ()
    ) -> tuple[str, list[TranslationWarning]]:
        """The translation, and a warning for each position that is a guess.

        `alignment` is [target words, source words], and may be None unless `needs_alignment`. The words in
        `keep_case` keep their case in a sentence in capitals, since `5 mg` is not `5 MG`.
        """
        if alignment is None:
            alignment = np.full((len(self.words), len(self._source_words)), 1 / len(self._source_words))
        known = self._known_sources()
        # A source word whose translation is known aligns to no other word, although it makes its neighbours likelier.
        alignment[:, [position for source in known.values() for position in source]] = 0
        alignment /= alignment.sum(1, keepdims=True).clip(1e-9)
        for index in range(len(self.words)):
            if index in known:
                alignment[index] = self._certain(known[index])
            elif index and self._is_elision(index):
                alignment[index] = alignment[index - 1]
        warnings = []
        for term in self.missing_terms:
            if not self._is_confidently_aligned(alignment, term.words):
                warnings.append(TranslationWarning("term", f"the place of the term {term.targets[0]:.60} is a guess"))
            alignment = self._insert(alignment, Word(term.targets[0], " ", 0, term.words))
        guessed = []
        for mask in self.missing_masks:
            word = self._restored_word(mask)
            guessed += [] if self._is_confidently_aligned(alignment, self._mask_words[mask]) else [word.text]
            alignment = self._insert(alignment, word, may_replace=bool(self.placeholders[mask]))
        self.missing_masks, self.missing_terms = [], []

        is_emphasized = alignment[:, list(self.sentence.emphasized)].sum(1) > ALIGNED
        for word, has_emphasis in zip(self.words, is_emphasized, strict=True):
            if (has_emphasis or self.sentence.case == "upper") and not word.is_protected and word.text not in keep_case:
                word.text = to_upper(word.text, language)
        fix_restored_words(self.words, self.sentence)
        alignment = alignment[: len(self.words)]
        projected = TagProjector(alignment, self._edges(), self._phrases()).project(self.sentence.inlines)
        guessed += [each.inline.text for each in projected if not each.is_confident]
        warnings += [TranslationWarning("span", f"{text:.60} is kept, but its place is a guess") for text in guessed]
        return detokenize(self.words, projected), warnings

    @cached_property
    def _copied_words(self) -> dict[Word, range]:
        """The numbers, names and the like that occur equally often on both sides, each with its source word."""
        in_target, in_source = defaultdict(list), defaultdict(list)
        for word in self.words:
            if not word.source and _is_distinctive(word.text):
                in_target[word.text].append(word)
        for index, text in enumerate(self._source_words):
            in_source[text].append(range(index, index + 1))
        copied = (text for text in in_target if len(in_target[text]) == len(in_source[text]))
        return {word: source for text in copied for word, source in zip(in_target[text], in_source[text], strict=True)}

    def _known_sources(self) -> dict[int, range]:
        """For each target word that needs no alignment, the source words that it translates."""
        sources = (word.source or self._copied_words.get(word) for word in self.words)
        return {index: source for index, source in enumerate(sources) if source}

    def _is_confidently_aligned(self, alignment: np.ndarray, source: range) -> bool:
        """Whether a target word is aligned to these source words, or they start or end the sentence."""
        is_at_an_edge = not self._edges().keys().isdisjoint((source.start, source.stop))
        return is_at_an_edge or bool((alignment[:, source.start : source.stop].sum(1) > ALIGNED).any())

    def _phrases(self) -> PhraseBoundaries:
        return PhraseBoundaries(
            self._source_words,
            [WORD_MASK if word.is_protected else word.text for word in self.words],
            [word.space for word in self.words],
        )

    def _is_elision(self, index: int) -> bool:
        """Whether this word is the apostrophe of `l'eau` or `quelqu'un`, and not that of `dog's`."""
        words = self.words[index : index + 2]
        return len(words) == 2 and words[0].text in APOSTROPHES and words[1].text != "s" and not words[0].space

    def _certain(self, source: range) -> np.ndarray:
        row = np.zeros(len(self._source_words))
        row[source.start : source.stop] = 1 / len(source)
        return row

    def _may_overwrite(self, word: Word, source: range) -> bool:
        """Whether the translation of these `source` words may replace this word of the model's."""
        copied_from = self._copied_words.get(word)
        is_copy_of_another = copied_from is not None and copied_from.start not in source
        return not (word.source or word.text in CLAUSE_ENDS or is_copy_of_another)

    def _insert(self, alignment: np.ndarray, new: Word, may_replace: bool = True) -> np.ndarray:
        """Write `new` over the words aligned to its source, or else between two words. Returns the new alignment."""
        assert new.source is not None
        weights = alignment[:, new.source.start : new.source.stop].sum(1)
        free = [index for index, word in enumerate(self.words) if self._may_overwrite(word, new.source)]
        old = best_range(weights, _runs(free)) if may_replace else None
        if old is None or weights[old.start : old.stop].max() < ALIGNED:
            edges = self._edges()
            split = edges.get(new.source.start, edges.get(new.source.stop))
            if split is None:
                split = best_split(alignment, new.source.start, range(len(self.words)), self._phrases().split_points)
            old = range(split, split)
        elif new.is_protected and old.stop in free and self._is_elision(old.stop - 1):
            old = range(old.start, old.stop + 1)
        if not new.is_protected:
            new.text = self._cased(new.text, old.start)
        before, after = self.words[: old.start], self.words[old.stop :]
        is_spaced = not UNSPACED.search(self.output)
        new.space = space_between(before[-1].text, new.text, is_spaced) if before else ""
        if after and not is_punctuation(after[0].text):
            after[0].space = space_between(new.text, after[0].text, is_spaced)
        self.words = [*before, new, *after]
        return np.vstack([alignment[: old.start], self._certain(new.source), alignment[old.stop :]])


def _is_distinctive(word: str) -> bool:
    """Whether the same word on both sides is a copy. Short words, such as `on` and `a`, may be false friends."""
    return (
        not is_punctuation(word)
        and not UNSPACED.match(word)
        and (len(word) > 3 or not word.isalpha() or word[1:].isupper())
    )


def _count_leading(flags: Iterable[bool]) -> int:
    return sum(itertools.takewhile(bool, flags))


def _runs(indices: list[int]) -> list[range]:
    groups = (list(group) for _, group in itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0]))
    return [range(group[0][1], group[-1][1] + 1) for group in groups]
