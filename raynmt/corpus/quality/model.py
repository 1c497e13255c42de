"""What the default scorer learns from one corpus, and how it weighs a pair.

Each kind of fault has a `Contrast`, fitted against pairs that are spoilt in that way on purpose. They are fitted in
turn, each on the pairs that those before it passed.
"""

from dataclasses import dataclass

import numpy as np

from raynmt.corpus.quality.contrast import LEAST_SHARE, Contrast, fit_contrast
from raynmt.corpus.quality.evidence import Evidence, Prior
from raynmt.corpus.quality.features import Measures, unmatched_numbers
from raynmt.corpus.quality.key_index import KeyIndex
from raynmt.corpus.quality.language import Languages
from raynmt.corpus.quality.pairs import Pairs
from raynmt.corpus.quality.sample import Sample, Sentences

_CONTRASTED_PAIRS = 4000
_SURELY_GOOD_SHARE, _PARTIAL_ROUNDS = 0.4, 3
_PARTIAL_QUANTILES = (0.5, 0.75)  # Partial faults vary in degree, and a corpus's may all be milder than the worst made.
_RELEARNING_SHARE = 0.15  # If more than this is bad, everything is learnt again from the rest.
# The log odds left to a pair in which no, one or both sides have a number that the other lacks. Units and dates are
# rightly rewritten, so this lowers a pair's rank but cannot condemn it.
_NUMBERS_LOG_ODDS = np.array([np.inf, 4.0, 1.5])


@dataclass(frozen=True)
class Faults:
    """A contrast for each kind of fault. `shuffled` has one for each side.

    `partial` has those for a side that is half wrong, that lacks a half, and that runs on into another sentence.
    """

    shuffled: list[Contrast]
    misaligned: Contrast
    partial: list[Contrast]

    @classmethod
    def learn(cls, measures: Measures, sample: Sample, rows: np.ndarray) -> "Faults":
        real, made = sample.pairs.take(rows), sample.shuffled(rows)
        orders = [measures.of_order(real, side) for side in (0, 1)]
        shuffled = [fit_contrast(orders[side], measures.of_order(made, side), unsigned=1) for side in (0, 1)]

        rows = rows[(shuffled[0].log_odds(orders[0]) > 0) & (shuffled[1].log_odds(orders[1]) > 0)]
        meaning = measures.of_meaning(sample.pairs.take(rows))
        misaligned = fit_contrast(meaning, measures.of_meaning(sample.misaligned(rows)), unsigned=1)

        passed = misaligned.log_odds(meaning) > 0
        rows, meaning = rows[passed], meaning[passed]
        spoilers = sample.half_wrong, sample.half_missing, sample.run_on
        spoilt = [measures.of_meaning(spoil(rows)) for spoil in spoilers]
        return cls(shuffled, misaligned, _fit_partial_faults(meaning, spoilt, misaligned.log_ratios(meaning)))

    @property
    def bad_share(self) -> float:
        return float(1 - np.prod([1 - (each.share or 0) for each in (*self.shuffled, self.misaligned, *self.partial)]))


def _fit_partial_faults(real: np.ndarray, made: list[np.ndarray], scores: np.ndarray) -> list[Contrast]:
    """A contrast for each of `made`, which are the `real` pairs [rows, features] after spoiling them in one way.

    A pair that was partly wrong already is then worse than any real one, and hides how many of those there are. So
    examples are made only from pairs that seem good: first the best by `scores` [rows], and then all that pass.
    """
    seems_good = np.argsort(-scores)[: round(_SURELY_GOOD_SHARE * len(real))]
    for _ in range(_PARTIAL_ROUNDS):
        contrasts = [fit_contrast(real, each[seems_good], unsigned=1, quantiles=_PARTIAL_QUANTILES) for each in made]
        seems_good = np.flatnonzero(_least_log_odds(contrasts, real) > 0)
    return contrasts


def _least_log_odds(contrasts: list[Contrast], features: np.ndarray) -> np.ndarray:
    """Partial faults look alike, and the share of each takes in some of the others. So only the likeliest counts."""
    return np.min([contrast.log_odds(features) for contrast in contrasts], axis=0)


@dataclass(frozen=True)
class Model:
    """`vocabulary` has the words' hashes. `distinct_pairs` were in the right languages, and so could be learnt from."""

    vocabulary: KeyIndex
    languages: Languages
    measures: Measures
    faults: Faults
    distinct_pairs: int

    @classmethod
    def learn(cls, sentences: Sentences, declared: tuple[str | None, str | None]) -> "Model | None":
        """`sentences` are in the file's order. The result is None if there is no pair to learn from."""
        sample = Sample.of(sentences)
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
        log_odds.append(_least_log_odds(self.faults.partial, meaning))
        log_odds.append(_NUMBERS_LOG_ODDS[(unmatched_numbers(pairs) > 0).sum(0)])
        return Evidence(
            log_ratios=np.where(pairs.link_counts > 0, self.faults.misaligned.log_ratios(meaning), np.nan),
            other_log_odds=-np.logaddexp.reduce(np.negative(log_odds)),  # The odds of the faults add up.
            wrong_language=language < 0,
        )
