"""What the default scorer learns from one corpus, and how it weighs a pair.

Each kind of fault has a `Contrast`, fitted against pairs that are spoilt in that way on purpose. They are fitted in
turn, each on the pairs that those before it passed. The contrasts order the pairs, but a sound pair that is merely
unusual scores low too. So a pair is judged bad only if it is also suspect: its own words are evidence of a fault.
"""

from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.alignment import is_unaligned
from raynmt.data.quality.evidence import LEAST_PAIRS, STRONG_EVIDENCE, Evidence, Prior
from raynmt.data.quality.lexical.contrast import Contrast, fit_contrast
from raynmt.data.quality.lexical.features import Measures, Order, unmatched_numbers
from raynmt.data.quality.lexical.key_index import KeyIndex
from raynmt.data.quality.lexical.language import LanguageClassifier
from raynmt.data.quality.lexical.pairs import WordPairs, count_outside_folds
from raynmt.data.quality.lexical.sample import Sample, Sentences
from raynmt.data.quality.records import NO_EVIDENCE, NO_TRANSLATIONS, TOO_SMALL

_CONTRASTED_PAIRS = 4000
_SURELY_GOOD_SHARE, _PARTIAL_ROUNDS = 0.4, 3
_PARTIAL_QUANTILES = (0.5, 0.75)  # Partial faults vary in degree, and a corpus's may all be milder than the worst made.
_LEAST_INFORMATIVE_PAIRS = 150
_RECURRING_COUNT, _RECURRING_WORDS = 5, 2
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
        orders, made = measures.of_order(sample.pairs.take(rows)), measures.of_order(sample.shuffled(rows))
        shuffled = [fit_contrast(orders[side].features, made[side].features, unsigned=1) for side in (0, 1)]

        rows = rows[_order_log_odds(shuffled, orders) > 0]
        meaning = measures.of_meaning(sample.pairs.take(rows))
        misaligned = fit_contrast(meaning, measures.of_meaning(sample.misaligned(rows)), unsigned=1)

        passed = misaligned.log_odds(meaning) > 0
        rows, meaning = rows[passed], meaning[passed]
        spoilers = sample.half_wrong, sample.half_missing, sample.run_on
        spoilt = [measures.of_meaning(spoil(rows)) for spoil in spoilers]
        partial = _fit_partial_faults(meaning, spoilt, misaligned.log_ratios(meaning))
        return cls(shuffled, misaligned, partial)

    @property
    def bad_share(self) -> float:
        return float(1 - np.prod([1 - (each.share or 0) for each in (*self.shuffled, self.misaligned, *self.partial)]))


def _order_log_odds(contrasts: list[Contrast], orders: list[Order]) -> np.ndarray:
    """[pairs]: that neither side is shuffled. It is infinite without evidence, or it would favour stock phrases."""
    sides = [(contrast.log_odds(order.features), order) for contrast, order in zip(contrasts, orders, strict=True)]
    return np.min([np.where(order.is_suspect & (each < 0), each, np.inf) for each, order in sides], axis=0)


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


def _have_recurring_words(pairs: WordPairs) -> np.ndarray:
    """[pairs]: both sides have words that are common enough, in the other folds, for a translation to be learnt."""
    counts = []
    for side in pairs.sides:
        ids, folds = side.words.values, np.repeat(pairs.folds, side.words.lengths)
        seen = count_outside_folds(ids, folds, ids.max() + 1)[folds, ids]
        counts.append(side.words.sums(side.is_lettered & (seen >= _RECURRING_COUNT)))
    return np.asarray(np.min(counts, axis=0) >= _RECURRING_WORDS)


def _reason_not_to_judge(sample: Sample, rows: np.ndarray, informative: np.ndarray) -> str | None:
    """`rows` are the sample's pairs in the right languages, and `informative` those of them with recurring words."""
    if len(rows) < LEAST_PAIRS:
        return TOO_SMALL
    if len(informative) < _LEAST_INFORMATIVE_PAIRS:
        return NO_EVIDENCE
    in_order = sample.pairs.take(informative[np.argsort(sample.places[informative])])
    return NO_TRANSLATIONS if is_unaligned(in_order, len(sample.vocabulary) + 1) else None


@dataclass(frozen=True)
class LexicalModel:
    """`vocabulary` has the words' hashes. With a `note`, which says why, the scores only order the pairs."""

    vocabulary: KeyIndex
    languages: LanguageClassifier
    measures: Measures
    faults: Faults
    note: str | None

    @classmethod
    def learn(cls, sentences: Sentences, declared: tuple[str | None, str | None]) -> "LexicalModel | None":
        """`sentences` are in the file's order. The result is None if there is no pair to learn from."""
        sample = Sample.of(sentences)
        size = len(sample.vocabulary) + 1
        languages = LanguageClassifier.learn(sample.pairs, sample.sentences, declared, size)
        rows = np.flatnonzero(languages.log_odds(sample.pairs) > 0)
        if not len(rows):
            return None

        # Labels and terms look alike whether they are spoilt or not, and would be counted into each fault's share.
        informative = rows[_have_recurring_words(sample.pairs.take(rows))]
        note = _reason_not_to_judge(sample, rows, informative)
        contrasted = (rows if len(informative) < _LEAST_INFORMATIVE_PAIRS else informative)[:_CONTRASTED_PAIRS]

        def learn_from(chosen: np.ndarray) -> "LexicalModel":
            measures = Measures.learn(sample.pairs.take(chosen), size)
            return cls(sample.vocabulary, languages, measures, Faults.learn(measures, sample, contrasted), note)

        model = learn_from(rows)
        if not note and model.faults.bad_share > _RELEARNING_SHARE:
            evidence = model._weigh(sample.pairs.take(rows))
            good = rows[~evidence.is_suspect | (evidence.log_odds(model.prior.log_odds) > 0)]
            model = learn_from(good) if len(good) else model
        return model

    @property
    def prior(self) -> Prior:
        share = self.faults.misaligned.share
        return Prior(note=self.note or NO_EVIDENCE) if self.note or share is None else Prior(share)

    def weigh(self, sources: list[str], targets: list[str]) -> Evidence:
        return self._weigh(WordPairs.of(sources, targets).numbered(self.vocabulary))

    def _weigh(self, pairs: WordPairs) -> Evidence:
        word_evidence = self.measures.lexicon.evidence(pairs)
        meaning = self.measures.of_meaning(pairs, word_evidence)
        support = self.measures.support(pairs, word_evidence)
        # A pair may look like a misaligned one only because little is known of it. Its words limit what that counts.
        aligned = np.maximum(self.faults.misaligned.log_ratios(meaning), support.whole.clip(max=0))
        complete = _least_log_odds(self.faults.partial, meaning)
        ordered = _order_log_odds(self.faults.shuffled, self.measures.of_order(pairs))
        language = self.languages.log_odds(pairs)
        numbers = _NUMBERS_LOG_ODDS[(unmatched_numbers(pairs) > 0).sum(0)]
        log_odds = [complete, ordered, np.where(language < 0, language, np.inf), numbers]
        lacks_words = (support.whole <= -STRONG_EVIDENCE) | ((support.worst_part <= -STRONG_EVIDENCE) & (complete < 0))
        return Evidence(
            log_ratios=np.where(pairs.link_counts > 0, aligned, np.nan),
            other_log_odds=-np.logaddexp.reduce(np.negative(log_odds)),  # The odds of the faults add up.
            wrong_language=language < 0,
            is_suspect=lacks_words | (ordered < 0) | (language < 0),
        )
