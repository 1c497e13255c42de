"""What the lexical scorer learns from one corpus, and how it scores a pair.

Each kind of noise has its own classifier, which is trained against pairs that were corrupted in that way. They are
trained in a cascade, each on the pairs that the ones before it accepted. The classifiers rank the pairs, but a clean
pair that is merely unusual scores low too. So a pair is judged bad only if it is also *suspect*: it lacks translations
of well-known words, or one side is scrambled or in the wrong language.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raynmt.data.quality.classifier import NoiseClassifier, fit_classifier
from raynmt.data.quality.records import NOT_PARALLEL, TOO_FEW_KNOWN_WORDS, TOO_SMALL
from raynmt.data.quality.scorer import DECISIVE_LOG_RATIO, MIN_PAIRS_TO_JUDGE, CalibratedScores, Prior
from raynmt.data.quality.scorers.lexical.features import FeatureExtractor, Fluency, unmatched_numbers
from raynmt.data.quality.scorers.lexical.held_out_check import is_parallel
from raynmt.data.quality.scorers.lexical.key_index import KeyIndex
from raynmt.data.quality.scorers.lexical.language import LanguageClassifier
from raynmt.data.quality.scorers.lexical.pairs import WordPairs, count_outside_folds
from raynmt.data.quality.scorers.lexical.sample import Sentences, TrainingSample

_CLASSIFIER_PAIRS = 4000
_INITIAL_CLEAN_FRACTION, _PARTIAL_ROUNDS = 0.4, 3
_PARTIAL_QUANTILES = (0.5, 0.75)  # Partial noise varies in degree, and a corpus's may be milder than most negatives.
_MIN_INFORMATIVE_PAIRS = 150
_FREQUENT_WORD_COUNT, _MIN_FREQUENT_WORDS = 5, 2
_RELEARN_ABOVE_NOISE_RATE = 0.15  # In a noisier corpus, the model is learnt again from the pairs that it accepts.
# The most log odds that a pair can have if no, one or both sides have a number that the other lacks. Good translations
# rewrite units and dates, so a mismatch lowers a pair's rank but never makes it bad.
_NUMBERS_LOG_ODDS = np.array([np.inf, 4.0, 1.5])


@dataclass(frozen=True)
class NoiseCascade:
    """A classifier for each kind of noise."""

    shuffled: list[NoiseClassifier]
    """For scrambled word order, in the source and in the target."""
    misaligned: NoiseClassifier
    partial: list[NoiseClassifier]
    """For a side of which half is replaced, half is missing, or which is merged with another sentence."""

    @classmethod
    def learn(cls, features: FeatureExtractor, sample: TrainingSample, rows: np.ndarray) -> Self:
        fluency, scrambled = features.fluency(sample.pairs.take(rows)), features.fluency(sample.shuffled(rows))
        shuffled = [fit_classifier(fluency[s].features, scrambled[s].features, unconstrained=1) for s in (0, 1)]

        rows = rows[_word_order_log_odds(shuffled, fluency) > 0]
        adequacy = features.adequacy(sample.pairs.take(rows))
        misaligned = fit_classifier(adequacy, features.adequacy(sample.misaligned(rows)), unconstrained=1)

        accepted = misaligned.log_odds(adequacy) > 0
        rows, adequacy = rows[accepted], adequacy[accepted]
        corruptions = sample.half_replaced, sample.half_missing, sample.merged
        negatives = [features.adequacy(corrupt(rows)) for corrupt in corruptions]
        partial = _fit_partial(adequacy, negatives, misaligned.log_ratios(adequacy))
        return cls(shuffled, misaligned, partial)

    @property
    def noise_rate(self) -> float:
        """The estimated fraction of the corpus that has any kind of noise."""
        return float(1 - np.prod([1 - (each.share or 0) for each in (*self.shuffled, self.misaligned, *self.partial)]))


def _word_order_log_odds(classifiers: list[NoiseClassifier], fluency: list[Fluency]) -> np.ndarray:
    """[pairs]: the log odds that neither side is scrambled.

    They are infinite unless a side is suspect, since the score would otherwise favour stock phrases.
    """
    sides = [(classifier.log_odds(side.features), side) for classifier, side in zip(classifiers, fluency, strict=True)]
    return np.min([np.where(side.is_suspect & (log_odds < 0), log_odds, np.inf) for log_odds, side in sides], axis=0)


def _fit_partial(corpus: np.ndarray, negatives: list[np.ndarray], scores: np.ndarray) -> list[NoiseClassifier]:
    """A classifier for each of `negatives`, which are the features of `corpus` [rows, features] after one corruption.

    Corrupting a pair that is already noisy makes it worse than any real pair, which would lower the estimated noise
    rate. So only pairs that seem clean give negatives: first the best by `scores` [rows], then all that are accepted.
    """
    clean = np.argsort(-scores)[: round(_INITIAL_CLEAN_FRACTION * len(corpus))]
    for _ in range(_PARTIAL_ROUNDS):
        classifiers = [
            fit_classifier(corpus, each[clean], unconstrained=1, quantiles=_PARTIAL_QUANTILES) for each in negatives
        ]
        clean = np.flatnonzero(_min_log_odds(classifiers, corpus) > 0)
    return classifiers


def _min_log_odds(classifiers: list[NoiseClassifier], features: np.ndarray) -> np.ndarray:
    """[rows]. The kinds of partial noise look alike and their estimated rates overlap, so only the likeliest counts."""
    return np.min([classifier.log_odds(features) for classifier in classifiers], axis=0)


def _have_frequent_words(pairs: WordPairs) -> np.ndarray:
    """[pairs]: whether both sides have words that are frequent enough in the other folds to learn their translation."""
    counts = []
    for side in pairs.sides:
        ids, folds = side.words.values, np.repeat(pairs.folds, side.words.lengths)
        seen = count_outside_folds(ids, folds, ids.max() + 1)[folds, ids]
        counts.append(side.words.sums(side.is_alphabetic & (seen >= _FREQUENT_WORD_COUNT)))
    return np.asarray(np.min(counts, axis=0) >= _MIN_FREQUENT_WORDS)


def _reason_not_to_judge(sample: TrainingSample, rows: np.ndarray, informative: np.ndarray) -> str | None:
    """`rows` are the sample's pairs in the right languages, and `informative` those of them with frequent words."""
    if len(rows) < MIN_PAIRS_TO_JUDGE:
        return TOO_SMALL
    if len(informative) < _MIN_INFORMATIVE_PAIRS:
        return TOO_FEW_KNOWN_WORDS
    in_file_order = sample.pairs.take(informative[np.argsort(sample.positions[informative])])
    return None if is_parallel(in_file_order, len(sample.vocabulary) + 1) else NOT_PARALLEL


@dataclass(frozen=True)
class LexicalModel:
    """`vocabulary` has the words' hashes. A `note` says why the scores only rank the pairs, and judge none bad.

    An interrupted `prepare` reads this back from its work folder, so the fields here and below it keep their names.
    """

    vocabulary: KeyIndex
    languages: LanguageClassifier
    measures: FeatureExtractor
    faults: NoiseCascade
    note: str | None

    @classmethod
    def learn(cls, sentences: Sentences, declared_languages: tuple[str | None, str | None]) -> "LexicalModel | None":
        """`sentences` are in the file's order. The result is None if there is no pair to learn from."""
        sample = TrainingSample.of(sentences)
        vocabulary_size = len(sample.vocabulary) + 1
        languages = LanguageClassifier.learn(sample.pairs, sample.sentences, declared_languages, vocabulary_size)
        rows = np.flatnonzero(languages.log_odds(sample.pairs) > 0)
        if not len(rows):
            return None

        # Labels and terms have the same features whether they are corrupted or not, and would inflate the noise rates.
        informative = rows[_have_frequent_words(sample.pairs.take(rows))]
        note = _reason_not_to_judge(sample, rows, informative)
        classifier_rows = (rows if len(informative) < _MIN_INFORMATIVE_PAIRS else informative)[:_CLASSIFIER_PAIRS]

        def learn_from(chosen: np.ndarray) -> "LexicalModel":
            features = FeatureExtractor.learn(sample.pairs.take(chosen), vocabulary_size)
            cascade = NoiseCascade.learn(features, sample, classifier_rows)
            return cls(sample.vocabulary, languages, features, cascade, note)

        model = learn_from(rows)
        if not note and model.faults.noise_rate > _RELEARN_ABOVE_NOISE_RATE:
            scores = model._score(sample.pairs.take(rows))
            accepted = rows[~scores.is_suspect | (scores.log_odds(model.prior.log_odds) > 0)]
            model = learn_from(accepted) if len(accepted) else model
        return model

    @property
    def prior(self) -> Prior:
        noise_rate = self.faults.misaligned.share
        return Prior(note=self.note or TOO_FEW_KNOWN_WORDS) if self.note or noise_rate is None else Prior(noise_rate)

    def score(self, sources: list[str], targets: list[str]) -> CalibratedScores:
        return self._score(WordPairs.of(sources, targets).with_ids(self.vocabulary))

    def _score(self, pairs: WordPairs) -> CalibratedScores:
        features, cascade = self.measures, self.faults
        pmi = features.lexicon.pmi(pairs)
        adequacy, coverage = features.adequacy(pairs, pmi), features.coverage(pairs, pmi)
        # A pair of unknown words looks misaligned to the classifier. Coverage is 0 for such a pair, and is the floor.
        aligned = np.maximum(cascade.misaligned.log_ratios(adequacy), coverage.whole.clip(max=0))
        complete = _min_log_odds(cascade.partial, adequacy)
        in_order = _word_order_log_odds(cascade.shuffled, features.fluency(pairs))
        language = self.languages.log_odds(pairs)
        numbers = _NUMBERS_LOG_ODDS[(unmatched_numbers(pairs) > 0).sum(0)]
        log_odds = [complete, in_order, np.where(language < 0, language, np.inf), numbers]
        lacks_words = coverage.whole <= -DECISIVE_LOG_RATIO
        lacks_words |= (coverage.worst_span <= -DECISIVE_LOG_RATIO) & (complete < 0)
        return CalibratedScores(
            log_ratios=np.where(pairs.link_counts > 0, aligned, np.nan),
            other_log_odds=-np.logaddexp.reduce(np.negative(log_odds)),  # The odds of the kinds of noise add up.
            wrong_language=language < 0,
            is_suspect=lacks_words | (in_order < 0) | (language < 0),
        )
