"""What the default scorer learns from one corpus, and how it weighs a pair.

Each kind of fault has a `Contrast`, fitted against pairs that are spoilt in that way on purpose. They are fitted in
turn, each on the pairs that those before it passed.
"""

import dataclasses
import random
from dataclasses import dataclass

import numpy as np

from raynmt.corpus.quality.contrast import LEAST_SHARE, Contrast, fit_contrast
from raynmt.corpus.quality.evidence import Evidence, Prior
from raynmt.corpus.quality.features import Measures, unmatched_numbers
from raynmt.corpus.quality.language import Languages
from raynmt.corpus.quality.pairs import Pairs
from raynmt.corpus.quality.words import mix

_MAX_LINKS = 25_000_000  # In the pairs that are learnt from. It bounds the memory.
_CONTRASTED_PAIRS = 4000
_RELEARNING_SHARE = 0.15  # If more than this is bad, everything is learnt again from the rest.
# The log odds left to a pair in which no, one or both sides have a number that the other lacks. Units and dates are
# rightly rewritten, so this lowers a pair's rank but cannot condemn it.
_NUMBERS_LOG_ODDS = np.array([np.inf, 4.0, 1.5])

Sentences = tuple[list[str], list[str]]


def _take(sentences: Sentences, rows: np.ndarray) -> Sentences:
    return [sentences[0][row] for row in rows], [sentences[1][row] for row in rows]


def _distinct_rows(pairs: Pairs) -> np.ndarray:
    """One row for each distinct pair with words on both sides, in the order of their hashes, up to `_MAX_LINKS`."""
    _, rows = np.unique(mix(pairs.source.fingerprints()) + pairs.target.fingerprints(), return_index=True)
    rows = rows[pairs.link_counts[rows] > 0]
    return rows[np.cumsum(pairs.link_counts[rows]) <= _MAX_LINKS]


def _partners(pairs: Pairs, places: np.ndarray) -> np.ndarray:
    """[pairs]: the next pair in the file that has the same fold and another source. `places` orders the file.

    A neighbour has the same subject, as a misaligned sentence does. Within a fold, its words are as unseen as the
    pair's own.
    """
    order = np.lexsort((places, pairs.folds))
    firsts = np.flatnonzero(np.diff(pairs.source.fingerprints()[order])) + 1
    partners = np.empty_like(order)
    partners[order] = order[np.append(firsts, 0)[np.searchsorted(firsts, np.arange(len(order)), "right")]]
    return partners


def _halves(sentence: str) -> tuple[str, str]:
    middle = len(sentence) // 2
    space = sentence.find(" ", max(0, middle - 4), middle + 8)
    cut = middle if space < 0 else space
    return sentence[:cut], sentence[cut:]


def _half_replaced(sentences: Sentences, others: Sentences) -> Sentences:
    """In turn, each half of each side is replaced with that of the other pair."""
    spoilt = list(sentences[0]), list(sentences[1])
    for row in range(len(sentences[0])):
        side, half = divmod(row % 4, 2)
        own, other = _halves(sentences[side][row]), _halves(others[side][row])
        spoilt[side][row] = own[0] + other[1] if half else other[0] + own[1]
    return spoilt


def _shuffled(sentences: list[str]) -> list[str]:
    generator = random.Random(0)
    return [" ".join(sorted(sentence.split(), key=lambda _: generator.random())) for sentence in sentences]


@dataclass(frozen=True)
class _Sample:
    """Distinct pairs in a random order, as text and as ids, and the row of each one's partner."""

    sentences: Sentences
    pairs: Pairs
    partners: np.ndarray
    vocabulary: np.ndarray

    @classmethod
    def of(cls, sentences: Sentences) -> "_Sample":
        pairs = Pairs.of(*sentences)
        places = _distinct_rows(pairs)
        pairs = pairs.take(places)
        vocabulary = np.unique(np.append(pairs.source.words.values, pairs.target.words.values))
        return cls(_take(sentences, places), pairs.numbered(vocabulary), _partners(pairs, places), vocabulary)

    def _in_folds_of(self, rows: np.ndarray, spoilt: Sentences) -> Pairs:
        return dataclasses.replace(Pairs.of(*spoilt).numbered(self.vocabulary), folds=self.pairs.folds[rows])

    def shuffled(self, rows: np.ndarray) -> Pairs:
        sources, targets = _take(self.sentences, rows)
        return self._in_folds_of(rows, (_shuffled(sources), _shuffled(targets)))

    def misaligned(self, rows: np.ndarray) -> Pairs:
        return dataclasses.replace(self.pairs.take(rows), target=self.pairs.target.take(self.partners[rows]))

    def half_wrong(self, rows: np.ndarray) -> Pairs:
        own, others = _take(self.sentences, rows), _take(self.sentences, self.partners[rows])
        return self._in_folds_of(rows, _half_replaced(own, others))


@dataclass(frozen=True)
class Faults:
    """A contrast for each kind of fault. `shuffled` has one for each side."""

    shuffled: list[Contrast]
    misaligned: Contrast
    half_wrong: Contrast

    @classmethod
    def learn(cls, measures: Measures, sample: _Sample, rows: np.ndarray) -> "Faults":
        real, made = sample.pairs.take(rows), sample.shuffled(rows)
        orders = [measures.of_order(real, side) for side in (0, 1)]
        shuffled = [fit_contrast(orders[side], measures.of_order(made, side), unsigned=1) for side in (0, 1)]

        rows = rows[(shuffled[0].log_odds(orders[0]) > 0) & (shuffled[1].log_odds(orders[1]) > 0)]
        meaning = measures.of_meaning(sample.pairs.take(rows))
        misaligned = fit_contrast(meaning, measures.of_meaning(sample.misaligned(rows)), unsigned=1)

        passed = misaligned.log_odds(meaning) > 0
        half_wrong = fit_contrast(meaning[passed], measures.of_meaning(sample.half_wrong(rows[passed])), unsigned=1)
        return cls(shuffled, misaligned, half_wrong)

    @property
    def bad_share(self) -> float:
        return float(
            1 - np.prod([1 - (each.share or 0) for each in (*self.shuffled, self.misaligned, self.half_wrong)])
        )


@dataclass(frozen=True)
class Model:
    """`vocabulary` has the words' hashes. `distinct_pairs` were in the right languages, and so could be learnt from."""

    vocabulary: np.ndarray
    languages: Languages
    measures: Measures
    faults: Faults
    distinct_pairs: int

    @classmethod
    def learn(cls, sentences: Sentences, declared: tuple[str | None, str | None]) -> "Model | None":
        """`sentences` are in the file's order. The result is None if there is no pair to learn from."""
        sample = _Sample.of(sentences)
        size = len(sample.vocabulary) + 1
        languages = Languages.learn(sample.pairs, sample.sentences, declared, size)
        rows = np.flatnonzero(languages.log_odds(sample.pairs) > 0)
        if not len(rows):
            return None

        def learn_from(chosen: np.ndarray) -> "Model":
            measures = Measures.learn(sample.pairs.take(chosen), size)
            faults = Faults.learn(measures, sample, rows[:_CONTRASTED_PAIRS])
            return cls(sample.vocabulary, languages, measures, faults, len(rows))

        model = learn_from(rows)
        if model.faults.bad_share > _RELEARNING_SHARE:
            prior = Prior(model.faults.misaligned.share or LEAST_SHARE)
            good = rows[model._weigh(sample.pairs.take(rows)).log_odds(prior.log_odds) > 0]
            model = learn_from(good) if len(good) else model
        return model

    def weigh(self, sources: list[str], targets: list[str]) -> Evidence:
        return self._weigh(Pairs.of(sources, targets).numbered(self.vocabulary))

    def _weigh(self, pairs: Pairs) -> Evidence:
        meaning, language = self.measures.of_meaning(pairs), self.languages.log_odds(pairs)
        orders = [each.log_odds(self.measures.of_order(pairs, side)) for side, each in enumerate(self.faults.shuffled)]
        # Language and order are only ever held against a pair. Among good pairs they would favour stock phrases.
        log_odds = [np.where(each < 0, each, np.inf) for each in (language, *orders)]
        log_odds += [self.faults.half_wrong.log_odds(meaning), _NUMBERS_LOG_ODDS[(unmatched_numbers(pairs) > 0).sum(0)]]
        return Evidence(
            log_ratios=np.where(pairs.link_counts > 0, self.faults.misaligned.log_ratios(meaning), np.nan),
            other_log_odds=-np.logaddexp.reduce(np.negative(log_odds)),  # The odds of the faults add up.
            wrong_language=language < 0,
        )
