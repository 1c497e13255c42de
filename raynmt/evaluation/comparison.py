"""Comparing the arms of an experiment with a baseline, and concluding no more than their runs support."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from raynmt.evaluation.arms import Arm, TestSet, differing_keys, is_curriculum_key
from raynmt.evaluation.bootstrap import Difference
from raynmt.evaluation.sentence_differences import SentenceDifference, most_different

LOWEST_USEFUL_BLEU = 1.0
_CHANCE_MARGIN = 1.5  # A model has learnt once its BLEU is this many times its BLEU against mismatched references.
_MIN_SEEDS = 3
_NAMED_KEYS = 4


@dataclass(frozen=True)
class ArmResult:
    """An arm's test scores. `bleus` has each seed's, and `thirds` those on the easy, middle and hard third, by measure.

    `chrf` is the mean over seeds. `difference` is None for the baseline, and for an arm that is not compared with it.
    """

    arm: Arm
    bleus: list[float]
    chrf: float
    has_learnt: bool
    thirds: dict[str, list[float]]
    difference: Difference | None
    bands: list[float]
    """Its mean BLEU in each of `Comparison.bands`."""
    directions: dict[str, float]
    """Its mean BLEU in each direction, if the set has several. The other scores are then means over them."""

    @property
    def bleu(self) -> float:
        return float(np.mean(self.bleus))

    @property
    def deviation(self) -> float | None:
        return float(np.std(self.bleus, ddof=1)) if len(self.bleus) > 1 else None


def speed_up(arm: Arm, baseline: Arm) -> float | None:
    """Liu et al. 2020: the baseline's updates to its best validation BLEU, over the arm's to that same score.

    None if the arm never has that score, or if the baseline is best before any update, as a fine-tuned model may be.
    Infinite if only the arm has that score from the start.
    """
    baseline_steps, baseline_scores = baseline.curve("step", "valid_bleu")
    steps, scores = arm.curve("step", "valid_bleu")
    if not len(baseline_steps):
        return None
    target = baseline_scores.mean(axis=0)
    baseline_updates = baseline_steps[target.argmax()]
    reached = steps[scores.mean(axis=0) >= target.max()]
    if not len(reached) or baseline_updates == 0:
        return None
    return math.inf if reached[0] == 0 else float(baseline_updates / reached[0])


def _choose_baseline(arms: list[Arm]) -> Arm:
    """The arm named `baseline`, or else the first run without a curriculum, or else the first. Never a pruned one."""
    are_runs = not any(arm.is_bare_model for arm in arms)
    return min(
        arms,
        key=lambda arm: (arm.is_pruned, arm.name.rpartition("/")[2] != "baseline", are_runs and arm.has_curriculum),
    )


def _split_into_thirds(test_set: TestSet) -> dict[str, list[np.ndarray]]:
    """The rows of each third, by difficulty measure. Measures that split the set in the same way share one entry."""
    measures_by_split: dict[tuple[tuple[int, ...], ...], list[str]] = {}
    for measure, difficulties in test_set.difficulties.items():
        thirds = np.array_split(np.argsort(difficulties, stable=True), 3)
        if all(len(rows) for rows in thirds):
            measures_by_split.setdefault(tuple(tuple(sorted(rows)) for rows in thirds), []).append(measure)
    return {" or ".join(measures): [np.array(rows) for rows in split] for split, measures in measures_by_split.items()}


def _listed(keys: list[str]) -> str:
    if len(keys) > _NAMED_KEYS:
        keys = [*keys[: _NAMED_KEYS - 1], f"{len(keys) - _NAMED_KEYS + 1} other keys"]
    return keys[0] if len(keys) == 1 else f"{', '.join(keys[:-1])} and {keys[-1]}"


def _describe_cause(first: Arm, second: Arm) -> str:
    """A sentence that says which settings may explain a difference between the two arms."""
    if bare := [arm.name for arm in (first, second) if arm.is_bare_model]:
        return f"The training of {' and '.join(bare)} is not known here."
    keys = differing_keys([first, second])
    others = [key for key in keys if not is_curriculum_key(key)]
    if not keys:
        return "They ran with the same settings."
    if others and len(others) < len(keys):
        return f"They differ in the curriculum and also in {_listed(others)}, so this does not show what either did."
    return f"They differ in {_listed(keys)}."


class Comparison:
    """`results` has the baseline first, then the other arms from the best on validation, and pruned arms last."""

    def __init__(self, arms: list[Arm], test_set: TestSet) -> None:
        self.test_set, self.baseline = test_set, _choose_baseline(arms)
        self.shares_validation = len({arm.validation_set for arm in arms}) == 1 and not arms[0].is_bare_model
        self.thirds = _split_into_thirds(test_set)
        self.bands = test_set.matched.bands if test_set.matched else {}
        """The rows in each band of match, if the models had a translation memory."""
        self._metrics = test_set.metrics
        self._bleu_of = functools.partial(self._metrics.score_of, "bleu")
        self.signature, self.tokenizer_note = self._metrics.signature(), self._metrics.tokenizer_note

        counts = self._count(self.baseline)
        self._resampled_baseline = self._metrics.resample("bleu", counts)
        self.results = [self._score(self.baseline, counts)]
        others = [arm for arm in arms if arm is not self.baseline]
        others.sort(key=lambda arm: (arm.is_pruned, -(arm.valid_bleu or 0) if self.shares_validation else 0))
        for arm in others:
            self.results.append(self._score(arm, self._count(arm)))

    def _count(self, arm: Arm) -> np.ndarray:
        """[seeds, sentences, 10]: BLEU's sufficient statistics."""
        return np.array([self._metrics.statistics("bleu", run.translations) for run in arm.runs])

    def _bleu_by_chance(self, arm: Arm) -> float:
        """BLEU against other sentences' references, which is what a model that ignores its source would score."""
        translations = arm.runs[0].translations
        half = len(translations) // 2
        if not half:
            return 0.0
        return self._metrics.score("bleu", translations[-half:] + translations[:-half])

    def _score(self, arm: Arm, counts: np.ndarray) -> ArmResult:
        bleus = [self._bleu_of(seed.sum(axis=0)) for seed in counts]
        has_learnt = bool(np.mean(bleus) >= LOWEST_USEFUL_BLEU + _CHANCE_MARGIN * self._bleu_by_chance(arm))

        def mean_bleu(rows: np.ndarray | list[int]) -> float:
            return float(np.mean([self._bleu_of(seed[rows].sum(axis=0)) for seed in counts]))

        thirds = {measure: list(map(mean_bleu, split)) for measure, split in self.thirds.items()}
        is_compared = arm is not self.baseline and not arm.is_pruned and (has_learnt or self.results[0].has_learnt)
        chrf = float(np.mean([self._metrics.score("chrf", run.translations) for run in arm.runs]))
        difference = self._metrics.resample("bleu", counts).against(self._resampled_baseline) if is_compared else None
        by_seed = [self._metrics.by_direction("bleu", run.translations) for run in arm.runs]
        directions = {name: float(np.mean([seed[name] for seed in by_seed])) for name in by_seed[0]}
        bands = list(map(mean_bleu, self.bands.values()))
        return ArmResult(arm, bleus, chrf, has_learnt, thirds, difference, bands, directions)

    @property
    def challenger(self) -> ArmResult | None:
        """Of the compared arms, the best on validation, or else the first. Test scores never select an arm."""
        return next((result for result in self.results if result.difference), None)

    @property
    def measures_speed_up(self) -> bool:
        """A speed-up needs a baseline with a learning curve, on the same validation set as the others."""
        steps, _ = self.baseline.curve("step", "valid_bleu")
        has_curve = len(steps) > 1 and speed_up(self.baseline, self.baseline) is not None
        return bool(self.challenger) and self.shares_validation and self.results[0].has_learnt and has_curve

    def conclusion(self) -> str:
        baseline, challenger = self.results[0], self.challenger
        if not any(result.has_learnt for result in self.results):
            best = max(result.bleu for result in self.results)
            return f"No verdict: no model has learnt to translate yet, and the best scores {best:.2f} BLEU."
        if challenger is None or challenger.difference is None:
            pruned = ", and a pruned arm is not compared" if any(each.arm.is_pruned for each in self.results) else ""
            return f"Nothing to compare: {baseline.arm.name} scores {baseline.bleu:.2f} BLEU{pruned}."

        ours, theirs, difference = challenger.arm.name, baseline.arm.name, challenger.difference
        cause = _describe_cause(baseline.arm, challenger.arm)
        if not difference.is_significant:
            return (
                f"No difference that chance could not explain: {ours} against {theirs} is {difference.value:+.2f} BLEU "
                f"(95% interval {difference.low:+.2f} to {difference.high:+.2f}). {cause}"
            )
        least, most = sorted([abs(difference.low), abs(difference.high)])
        better_or_worse = "better" if difference.low > 0 else "worse"
        conclusion = (
            f"{ours} is {better_or_worse} than {theirs} by {abs(difference.value):.2f} BLEU "
            f"(95% interval {least:.2f} to {most:.2f}). {cause}"
        )
        are_runs = not (baseline.arm.is_bare_model or challenger.arm.is_bare_model)
        if are_runs and min(len(baseline.bleus), len(challenger.bleus)) < _MIN_SEEDS:
            conclusion += " With fewer than three seeds, luck in training may explain it."
        return conclusion

    def examples(self, arm: Arm) -> list[SentenceDifference]:
        """The sentences on which the arm's first seed differs most from the baseline's."""
        outputs = (each.runs[0].translations for each in (self.baseline, arm))
        return most_different(self._metrics, self.test_set.sources, self.test_set.references, *outputs)
