"""BLEU from sentences' n-gram counts, and the paired bootstrap (Koehn 2004) over sentences and seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sacrebleu.metrics import BLEU

_RESAMPLES = 1000


def sentence_counts(bleu: BLEU, translations: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """[sentences, 10]: the matching n-grams of four orders, all n-grams of those, and the two lengths."""
    rows = []
    for translation, reference in zip(translations, references, strict=True):
        score = bleu.corpus_score([translation], [[reference]])
        rows.append([*score.counts, *score.totals, score.sys_len, score.ref_len])
    return np.array(rows, float)


def bleu_of(totals: np.ndarray) -> float:
    """BLEU from the sum [10] of some sentences' counts."""
    counts = [int(each) for each in totals]
    return BLEU.compute_bleu(counts[:4], counts[4:8], counts[8], counts[9], smooth_method="exp").score


@dataclass(frozen=True)
class Difference:
    """An arm's BLEU minus the baseline's. 95% of the resampled differences lie from `low` to `high`."""

    bleu: float
    low: float
    high: float
    p_value: float


class Bootstrap:
    """Compares arms with a baseline, each given as counts [seeds, sentences, 10]. All get the same sentences."""

    def __init__(self, baseline: np.ndarray) -> None:
        sentences = baseline.shape[1]
        self._rng = np.random.default_rng(0)
        # [resamples, sentences]: how often each sentence is drawn.
        self._draws = self._rng.multinomial(sentences, np.full(sentences, 1 / sentences), _RESAMPLES).astype(float)
        self._baseline_bleu, self._baseline_samples = self._mean_bleu(baseline), self._resample(baseline)

    @staticmethod
    def _mean_bleu(counts: np.ndarray) -> float:
        return float(np.mean([bleu_of(seed.sum(axis=0)) for seed in counts]))

    def _resample(self, counts: np.ndarray) -> np.ndarray:
        """[resamples]: the mean BLEU of the drawn seeds on the drawn sentences."""
        bleus = np.array([[bleu_of(totals) for totals in self._draws @ seed] for seed in counts])
        drawn_seeds = self._rng.integers(len(counts), size=bleus.shape)
        return np.asarray(np.take_along_axis(bleus, drawn_seeds, axis=0).mean(axis=0))

    def compare(self, counts: np.ndarray) -> Difference:
        differences = self._resample(counts) - self._baseline_samples
        low, high = np.percentile(differences, [2.5, 97.5])
        smaller_tail = min((differences <= 0).sum(), (differences >= 0).sum())
        p_value = min(1.0, 2 * (1 + smaller_tail) / (_RESAMPLES + 1))
        return Difference(self._mean_bleu(counts) - self._baseline_bleu, float(low), float(high), float(p_value))
