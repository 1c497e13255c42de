"""Comparing arms, each of one or more seeds, with a baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from raynmt.evaluation.metrics import make_bleu

_RESAMPLES = 1000
_EXAMPLES = 5


@dataclass(frozen=True)
class Run:
    records: list[dict[str, Any]]
    translations: list[str]
    valid_bleu: float
    pruned: bool


@dataclass(frozen=True)
class Arm:
    """`curriculum` describes it in words, and is None without one."""

    name: str
    curriculum: str | None
    runs: list[Run]

    @property
    def valid_bleu(self) -> float:
        return float(np.mean([run.valid_bleu for run in self.runs]))

    def curve(self, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        """The mean `x` [points] and each seed's `y` [seeds, points], at the steps that all seeds logged."""
        logs = [{r["step"]: (r[x], r[y]) for r in run.records if x in r and y in r} for run in self.runs]
        steps = sorted(set.intersection(*map(set, logs)))
        points = np.array([[log[step] for step in steps] for log in logs], float).reshape(len(logs), -1, 2)
        return points[:, :, 0].mean(0), points[:, :, 1]


@dataclass(frozen=True)
class TestSet:
    """`difficulties` has each sentence's difficulty, by each measure."""

    name: str
    sources: list[str]
    references: list[str]
    language: str | None
    difficulties: dict[str, np.ndarray]


@dataclass(frozen=True)
class Standing:
    """`interval` holds 95% of the resampled differences from the baseline."""

    arm: Arm
    bleus: list[float]
    difference: float
    interval: tuple[float, float]
    p_value: float
    speed_up: float | None
    thirds: dict[str, list[float]]


def speed_up(arm: Arm, baseline: Arm) -> float | None:
    """Liu et al. 2020: the baseline's updates to its best validation BLEU, over the arm's to that same score."""
    (base_steps, base_scores), (steps, scores) = (each.curve("step", "valid_bleu") for each in (baseline, arm))
    if not len(base_steps):
        return None
    best = base_scores.mean(0).argmax()
    reached = steps[scores.mean(0) >= base_scores.mean(0)[best]]
    return float(base_steps[best] / reached[0]) if len(reached) else None


def _bleu(totals: np.ndarray) -> float:
    counts = [int(each) for each in totals]
    return BLEU.compute_bleu(counts[:4], counts[4:8], counts[8], counts[9], smooth_method="exp").score


class Comparison:
    def __init__(self, arms: list[Arm], test_set: TestSet) -> None:
        self.test_set, self._bleu = test_set, make_bleu(test_set.language)
        self.baseline = next((arm for arm in arms if arm.curriculum is None), arms[0])
        others = sorted((arm for arm in arms if arm is not self.baseline), key=lambda arm: -arm.valid_bleu)
        self._rng, size = np.random.default_rng(0), len(test_set.sources)
        self._draws = self._rng.multinomial(size, np.full(size, 1 / size), _RESAMPLES).astype(float)
        self._base = self._measure(self.baseline)
        self.standings = [self._stand(self.baseline, *self._base), *(self._stand(a, *self._measure(a)) for a in others)]
        self.signature = str(self._bleu.get_signature())

    def _measure(self, arm: Arm) -> tuple[np.ndarray, np.ndarray]:
        """BLEU's counts [seeds, sentences, 10], and the arm's mean BLEU in each resampling.

        Every arm gets the same resampled sentences (Koehn 2004). Its seeds are resampled too.
        """
        rows = []
        for run in arm.runs:
            pairs = zip(run.translations, self.test_set.references, strict=True)
            scores = (self._bleu.corpus_score([translation], [[reference]]) for translation, reference in pairs)
            rows.append([[*score.counts, *score.totals, score.sys_len, score.ref_len] for score in scores])
        counts = np.array(rows, float)
        bleus = np.array([[_bleu(totals) for totals in self._draws @ seed] for seed in counts])
        return counts, np.take_along_axis(bleus, self._rng.integers(len(counts), size=bleus.shape), axis=0).mean(0)

    def _stand(self, arm: Arm, counts: np.ndarray, resampled: np.ndarray) -> Standing:
        def bleus(counts: np.ndarray, rows: Any = slice(None)) -> list[float]:
            return [_bleu(seed[rows].sum(0)) for seed in counts]

        differences = resampled - self._base[1]
        low, high = np.percentile(differences, [2.5, 97.5])
        p_value = min(1.0, 2 * (1 + min((differences <= 0).sum(), (differences >= 0).sum())) / (_RESAMPLES + 1))
        thirds = {
            measure: [
                float(np.mean(bleus(counts, rows))) for rows in np.array_split(np.argsort(values, stable=True), 3)
            ]
            for measure, values in self.test_set.difficulties.items()
        }
        difference = float(np.mean(bleus(counts)) - np.mean(bleus(self._base[0])))
        return Standing(arm, bleus(counts), difference, (low, high), p_value, speed_up(arm, self.baseline), thirds)

    @property
    def challenger(self) -> Standing | None:
        """The arm that did best on validation, beside the baseline. The test set chooses nothing."""
        return self.standings[1] if len(self.standings) > 1 else None

    def verdict(self) -> str:
        base, best = self.baseline.name, self.challenger
        if best is None:
            return f"Nothing to compare: {base} scores {np.mean(self.standings[0].bleus):.2f} BLEU."
        low, high = best.interval
        figures = f"{best.difference:+.2f} BLEU (95% interval {low:+.2f} to {high:+.2f})"
        if low <= 0 <= high:
            return f"No difference that chance could not explain: {best.arm.name} against {base} is {figures}."
        return f"{best.arm.name} is {'better' if low > 0 else 'worse'} than {base}, by {figures}."

    def differing(self) -> list[dict[str, Any]]:
        """The sentences where the challenger gains most, and loses most, by chrF on each arm's first seed."""
        if self.challenger is None:
            return []
        chrf, rows = CHRF(), []
        outputs = (arm.runs[0].translations for arm in (self.baseline, self.challenger.arm))
        for source, reference, base, ours in zip(
            self.test_set.sources, self.test_set.references, *outputs, strict=True
        ):
            if base != ours:
                gain = chrf.sentence_score(ours, [reference]).score - chrf.sentence_score(base, [reference]).score
                rows.append({"source": source, "reference": reference, "base": base, "ours": ours, "gain": gain})
        rows.sort(key=lambda row: -row["gain"])
        return rows[:_EXAMPLES] + rows[_EXAMPLES:][-_EXAMPLES:]
