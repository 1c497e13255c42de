"""What a report compares: the arms of an experiment, each with one or more seeds, and the set they are scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from raynmt.evaluation.memory_bands import MatchedSet
from raynmt.evaluation.metrics import Metrics

_CURRICULUM_KEYS = ("curriculum.", "data.scores")


@dataclass(frozen=True)
class ArmRun:
    """`metrics[name][step]` is a logged value. `translations` are those of the report's test set."""

    seed: int
    metrics: Mapping[str, Mapping[int, float]]
    translations: list[str]
    valid_bleu: float | None
    pruned: bool = False


@dataclass(frozen=True)
class Arm:
    """One configuration of an experiment: the runs that differ only in their seed.

    `settings` has the config keys that took effect. Arms with the same `validation_set` have comparable validation
    scores. `repeats` names the runs that are left out because they repeat a seed. A model folder is an arm of one run,
    without metrics or a validation set, whose settings are only its architecture and its decoding defaults.
    """

    name: str
    settings: Mapping[str, object]
    runs: list[ArmRun]
    parameters: int | None = None
    validation_set: str | None = ""
    repeats: list[str] = field(default_factory=list)

    @property
    def is_bare_model(self) -> bool:
        return self.validation_set is None

    @property
    def has_curriculum(self) -> bool:
        return self.settings.get("curriculum.competence", "none") != "none"

    @property
    def is_pruned(self) -> bool:
        return any(run.pruned for run in self.runs)

    @property
    def valid_bleu(self) -> float | None:
        scores = [run.valid_bleu for run in self.runs if run.valid_bleu is not None]
        return float(np.mean(scores)) if scores else None

    @property
    def directions(self) -> list[str]:
        """The names of those that a multilingual run logged a share for."""
        return [name.removeprefix("share/") for name in self.runs[0].metrics if name.startswith("share/")]

    def curve(self, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        """The mean `x` [points] and each seed's `y` [seeds, points], at the steps that all seeds logged."""
        steps = sorted(set.intersection(*(set(run.metrics.get(name, {})) for run in self.runs for name in (x, y))))

        def values(name: str) -> np.ndarray:
            return np.array([[run.metrics[name][step] for step in steps] for run in self.runs], float)

        return values(x).mean(axis=0), values(y)

    def held_curve(self, y: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps [points] and each seed's `y` [seeds, points], for a value that holds until it is logged again."""
        logged = [sorted(run.metrics.get(y, {}).items()) for run in self.runs]
        if not all(logged):
            return np.zeros(0), np.zeros((len(logged), 0))
        steps = np.unique([step for each in logged for step, _ in each])
        by_seed = [np.array(each).T for each in logged]
        return steps, np.array([values[np.maximum(0, own.searchsorted(steps, "right") - 1)] for own, values in by_seed])


@dataclass(frozen=True)
class TestSet:
    """`name` is `test` or `valid`. `difficulties` has the sentences' difficulties [sentences], by measure.

    `origin` names the set if it is not the one that the runs were configured with.
    """

    name: str
    sources: list[str]
    references: list[str]
    metrics: Metrics
    difficulties: dict[str, np.ndarray]
    origin: str | None = None
    matched: MatchedSet | None = None
    """Its matches in the translation memory with which it was translated."""


def differing_keys(arms: Sequence[Arm]) -> list[str]:
    """The keys that have different values among the arms in which they take effect."""
    differing = []
    for key in dict.fromkeys(key for arm in arms for key in arm.settings):
        values = [arm.settings[key] for arm in arms if key in arm.settings]
        if any(value != values[0] for value in values):
            differing.append(key)
    return differing


def is_curriculum_key(key: str) -> bool:
    return key.startswith(_CURRICULUM_KEYS)
