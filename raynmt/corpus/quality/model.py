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
_RELEARNING_SHARE = 0.15  # If more than this is bad, everything is learnt again from the rest.
# The log odds left to a pair in which no, one or both sides have a number that the other lacks. Units and dates are
# rightly rewritten, so this lowers a pair's rank but cannot condemn it.
_NUMBERS_LOG_ODDS = np.array([np.inf, 4.0, 1.5])


@dataclass(frozen=True)
class Faults:
    """A contrast for each kind of fault. `shuffled` has one for each side."""

    shuffled: list[Contrast]
    misaligned: Contrast
    half_wrong: Contrast

    @classmethod
    def learn(cls, measures: Measures, sample: Sample, rows: np.ndarray) -> "Faults":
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
        log_odds += [self.faults.half_wrong.log_odds(meaning), _NUMBERS_LOG_ODDS[(unmatched_numbers(pairs) > 0).sum(0)]]
        return Evidence(
            log_ratios=np.where(pairs.link_counts > 0, self.faults.misaligned.log_ratios(meaning), np.nan),
            other_log_odds=-np.logaddexp.reduce(np.negative(log_odds)),  # The odds of the faults add up.
            wrong_language=language < 0,
        )
