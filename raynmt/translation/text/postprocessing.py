"""From a model's output to a sentence's translation: spans, terms and capitals go back in."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from raynmt.translation.text import stand_ins as standing
from raynmt.translation.text.casing import to_upper
from raynmt.translation.text.checks import TranslationWarning
from raynmt.translation.text.detokenizing import APOSTROPHES, Word, detokenize, space_between
from raynmt.translation.text.glossary import Term
from raynmt.translation.text.phrases import Phrases
from raynmt.translation.text.placement import INSIDE, Placer, best_cut, best_range, held_words
from raynmt.translation.text.sentence import CARRIED_KINDS, Sentence
from raynmt.translation.text.words import SLOT, UNSPACED, WORD, find_phrase, fold, is_punctuation, split_words

_CLAUSE_ENDS = tuple(",.!?。，")
_NEAR, _LARGEST_GROUP = 2, 4  # Words.
_STOPS = tuple(".!?:;。！？")


class Draft:
    """A model's `output` for a sentence whose slots held `stand_ins`."""

    def __init__(self, sentence: Sentence, stand_ins: Sequence[str], output: str) -> None:
        self.sentence, self.stand_ins, self.output = sentence, stand_ins, output
        self._source_words = split_words(sentence.text)
        self._slot_words = [range(i, i + 1) for i, word in enumerate(self._source_words) if word == SLOT]
        self.words: list[Word] = []
        self.missing_slots = list(range(len(sentence.slots)))
        self._read_output()
        self.missing_terms = [term for term in sentence.terms if not self._claim(term)]

    def _read_output(self) -> None:
        done = 0
        for start, end, stand_in in standing.find(self.output, self.stand_ins):
            self._add_words(done, start)
            slot = next((slot for slot in self.missing_slots if self.stand_ins[slot] == stand_in), None)
            if slot is None:  # The model wrote it once too often.
                self.words.append(Word("", "", end))
            else:
                self.missing_slots.remove(slot)
                self.words.append(self._slot_word(slot, self._space_before(start), end))
            done = end
        self._add_words(done, len(self.output))
        self.words = [word for word in self.words if word.text]

    def _slot_word(self, slot: int, space: str = " ", end: int = 0) -> Word:
        span = self.sentence.slots[slot]
        return Word(span.text, space, end, self._slot_words[slot], True, span.kind in CARRIED_KINDS)

    def _space_before(self, start: int) -> str:
        return self.output[self.words[-1].end : start] if self.words else ""

    def _add_words(self, start: int, end: int) -> None:
        for found in WORD.finditer(self.output, start, end):
            self.words.append(Word(found[0], self._space_before(found.start()), found.end()))

    def _claim(self, term: Term) -> bool:
        """If the output has the term, make it one word, with the glossary's capitals."""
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

    def _edges(self) -> dict[int, int]:
        """Source positions whose place in the target is plain: the start, the end, and before the last punctuation."""
        source_end = len(self._source_words) - _count_closing([is_punctuation(word) for word in self._source_words])
        closing = _count_closing([is_punctuation(word.text) and not word.source for word in self.words])
        return {source_end: len(self.words) - closing, len(self._source_words): len(self.words), 0: 0}

    @property
    def needs_alignment(self) -> bool:
        edges = self._edges()
        known = {place for source in self._known_sources().values() for place in source}
        has_inner_marks = any(
            not {held.start, held.stop} <= edges.keys() and not (held and known.issuperset(held))
            for held in held_words(self.sentence.marks)
        )
        has_work = self.missing_slots or self.missing_terms or self.sentence.shouted or has_inner_marks
        return bool(has_work and self.words)

    @property
    def source(self) -> str:
        """What the model read."""
        return standing.fill(self.sentence.text, self.stand_ins)

    @property
    def prose(self) -> str:
        """The text to check, with a SLOT for each protected span and term. What is still missing comes at its end."""
        missing = [self._slot_word(slot) for slot in self.missing_slots]
        parts = (word.space + (SLOT if word.source and not word.is_carried else word.text) for word in self.words)
        return " ; ".join(["".join(parts), *(word.text for word in missing if word.is_carried)])

    def rivals(self, alignment: np.ndarray) -> list[str]:
        """The model's own word for each missing term: the longest of those that are aligned to it."""
        found = []
        for term in self.missing_terms:
            shares = alignment[:, term.words.start : term.words.stop].sum(1)
            own = [
                word.text for word, share in zip(self.words, shares, strict=True) if share > INSIDE and not word.source
            ]
            found += [fold(max(own, key=len))] if own else []
        return found

    def with_terms(self, alignment: np.ndarray) -> str:
        """The output, with the missing terms written over the model's own words."""
        slots = tuple(replace(span, text=text) for span, text in zip(self.sentence.slots, self.stand_ins, strict=True))
        copy = Draft(replace(self.sentence, slots=slots), self.stand_ins, self.output)
        for term in copy.missing_terms:
            alignment = copy._put_in(alignment, Word(term.targets[0], " ", 0, term.words))
        return detokenize(copy.words, [])

    def is_improved_by(self, output: str, rivals: Sequence[str]) -> bool:
        """Whether `output` has every term in its rival's place. A model that dislikes a term adds it elsewhere."""
        other = Draft(self.sentence, self.stand_ins, output)
        ours, theirs = ([fold(word.text) for word in draft.words if not word.source] for draft in (self, other))
        is_whole = not other.missing_terms and len(other.missing_slots) <= len(self.missing_slots)
        return is_whole and all(theirs.count(rival) < ours.count(rival) for rival in rivals)

    def word_groups(self) -> list[range]:
        """The source words to align as one. Those near something that must be placed are each a group of their own."""
        places = [mark.position for mark in self.sentence.marks] + list(self.sentence.shouted)
        places += [self._slot_words[slot].start for slot in self.missing_slots]
        places += [place for term in self.missing_terms for place in term.words]
        near = {index for place in places for index in range(place - _NEAR, place + _NEAR)}
        groups: list[range] = []
        for index in range(len(self._source_words)):
            if groups and near.isdisjoint((index - 1, index)) and len(groups[-1]) < _LARGEST_GROUP:
                groups[-1] = range(groups[-1].start, index + 1)
            else:
                groups.append(range(index, index + 1))
        return groups

    def source_without(self, words: range) -> str:
        """What the model read, without these words."""
        text, places = self.sentence.text, self.sentence.word_places()
        before, after = text[: places[words[0]][0]], text[places[words[-1]][1] :]
        kept = [*self.stand_ins[: before.count(SLOT)], *self.stand_ins[len(self.stand_ins) - after.count(SLOT) :]]
        return " ".join(standing.fill(before + after, kept).split())

    def finish(
        self, alignment: np.ndarray | None, language: str, typed_in_lower: Collection[str] = ()
    ) -> tuple[str, list[TranslationWarning]]:
        """The translation, and what could not be placed. `alignment` is [`words`, source words], if it is needed.

        The words `typed_in_lower` stay so in a sentence in capitals, since `5 mg` is not `5 MG`.
        """
        if alignment is None:
            alignment = np.full((len(self.words), len(self._source_words)), 1 / len(self._source_words))
        known = self._known_sources()
        # A source word whose translation is known explains no other word, though it makes its neighbours likelier.
        alignment[:, [place for source in known.values() for place in source]] = 0
        alignment /= alignment.sum(1, keepdims=True).clip(1e-9)
        for index in range(len(self.words)):
            if index in known:
                alignment[index] = self._certain(known[index])
            elif index and self._is_elision(index):
                alignment[index] = alignment[index - 1]
        warnings = []
        for term in self.missing_terms:
            if not self._is_placed_surely(alignment, term.words):
                warnings.append(TranslationWarning("term", f"the place of the term {term.targets[0]:.60} is a guess"))
            alignment = self._put_in(alignment, Word(term.targets[0], " ", 0, term.words))
        unplaced = []
        for slot in self.missing_slots:
            word = self._slot_word(slot)
            unplaced += [] if self._is_placed_surely(alignment, self._slot_words[slot]) else [word.text]
            alignment = self._put_in(alignment, word, may_replace=bool(self.stand_ins[slot]))
        self.missing_slots, self.missing_terms = [], []

        is_shouted = alignment[:, list(self.sentence.shouted)].sum(1) > INSIDE
        for word, shout in zip(self.words, is_shouted, strict=True):
            if (shout or self.sentence.case == "upper") and not word.is_protected and word.text not in typed_in_lower:
                word.text = to_upper(word.text, language)
        self._drop_doubled_stop()
        self._attach_signs()
        self._part_numbers()
        alignment = alignment[: len(self.words)]
        placed = Placer(alignment, self._edges(), self._phrases()).place(self.sentence.marks)
        unplaced += [each.mark.text for each in placed if not each.is_sure]
        warnings += [TranslationWarning("span", f"{text:.60} is kept, but its place is a guess") for text in unplaced]
        return detokenize(self.words, placed), warnings

    def _copied_words(self) -> dict[int, range]:
        """The numbers, names and the like that both sentences have equally often. These keep their order."""
        ours, theirs = defaultdict(list), defaultdict(list)
        for index, word in enumerate(self.words):
            if not word.source and _is_distinctive(word.text):
                ours[word.text].append(index)
        for index, text in enumerate(self._source_words):
            theirs[text].append(range(index, index + 1))
        pairs = (zip(ours[text], theirs[text], strict=True) for text in ours if len(ours[text]) == len(theirs[text]))
        return dict(itertools.chain(*pairs))

    def _known_sources(self) -> dict[int, range]:
        """For each word that needs no alignment, the source words that it translates."""
        return self._copied_words() | {index: word.source for index, word in enumerate(self.words) if word.source}

    def _is_placed_surely(self, alignment: np.ndarray, source: range) -> bool:
        """Whether some word translates these words, or they start or end the sentence."""
        is_at_an_edge = not self._edges().keys().isdisjoint((source.start, source.stop))
        return is_at_an_edge or bool((alignment[:, source.start : source.stop].sum(1) > INSIDE).any())

    def _drop_doubled_stop(self) -> None:
        """The model ends a sentence as it likes, though a term or a mark may bring the end that the source had."""
        marks = [mark for mark in self.sentence.marks if mark.position == len(self._source_words)]
        if len(self.words) < 2 or self.words[-1].source or self.words[-1].text not in _STOPS:
            return
        before = self.words[-2]
        is_in_term = before.source and not before.is_protected and before.text.endswith(_STOPS)
        if is_in_term or (self.words[-1].text == "." and any(mark.text in _STOPS for mark in marks)):
            self.words.pop()

    def _attach_signs(self) -> None:
        """A sign's stand-in had spaces around it. The sign has none where the source has none, as in `a<b`."""
        text, places = self.sentence.text, self.sentence.word_places()
        signs = {
            words
            for words, span in zip(self._slot_words, self.sentence.slots, strict=True)
            if span.kind in ("sign", "entity")
        }
        for index, word in enumerate(self.words):
            if word.source and word.source in signs:
                start, end = places[word.source.start]
                if text[start - 1 : start].isalnum():
                    word.space = ""
                if text[end : end + 1].isalnum() and index + 1 < len(self.words):
                    self.words[index + 1].space = ""

    def _part_numbers(self) -> None:
        """Two numbers that were put side by side would read as one, as `30 802` does."""
        for before, word in itertools.pairwise(self.words):
            are_digits = before.text[-1].isdigit() and word.text[:3].isdigit() and len(word.text) >= 3
            if are_digits and word.space == " " and (before.is_carried or word.is_carried):
                word.space = ", "

    def _phrases(self) -> Phrases:
        return Phrases(
            self._source_words,
            [SLOT if word.is_protected else word.text for word in self.words],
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

    def _put_in(self, alignment: np.ndarray, new: Word, may_replace: bool = True) -> np.ndarray:
        """Write `new` over the words that translate its source, or else between words. Returns the new alignment."""
        assert new.source is not None
        shares = alignment[:, new.source.start : new.source.stop].sum(1)
        others = {index for index, source in self._copied_words().items() if source.start not in new.source}
        free = [index for index, word in enumerate(self.words) if not word.source and word.text not in _CLAUSE_ENDS]
        free = [index for index in free if index not in others]
        old = best_range(shares, _runs(free)) if may_replace else None
        if old is None or shares[old.start : old.stop].max() < INSIDE:
            edges = self._edges()
            cut = edges.get(new.source.start, edges.get(new.source.stop))
            cut = (
                best_cut(alignment, new.source.start, range(len(self.words)), self._phrases().places_to_cut)
                if cut is None
                else cut
            )
            old = range(cut, cut)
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
    """Short words in lower case, such as `on` and `a`, are in many languages, with other meanings."""
    return (
        not is_punctuation(word)
        and not UNSPACED.match(word)
        and (len(word) > 3 or not word.isalpha() or word[1:].isupper())
    )


def _count_closing(are_punctuation: list[bool]) -> int:
    return len(list(itertools.takewhile(bool, reversed(are_punctuation))))


def _runs(indices: list[int]) -> list[range]:
    groups = (list(group) for _, group in itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0]))
    return [range(group[0][1], group[-1][1] + 1) for group in groups]
