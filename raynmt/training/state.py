"""What the leader knows of a run's progress, and what follows from it: the share done and the learning rate."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from raynmt.config.schema import TrainConfig
from raynmt.curriculum.windows import Window
from raynmt.training.stream import Position

_FALLING_SHARE = 0.7


@dataclass
class TrainingState:
    """Every checkpoint holds one."""

    first_norm: float
    highest_norm: float
    step: int = 0
    seconds: float = 0.0
    pairs: int = 0
    tokens: int = 0
    position: Position | None = None
    best_score: float | None = None
    validated_step: int | None = None
    validations_without_gain: int = 0
    resumed_from: list[int] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> TrainingState:
        position = stored["position"]
        windows = {key: position[key] and Window(**position[key]) for key in ("window", "coming")}
        return dataclasses.replace(cls(**stored), position=Position(**position | windows))


def validation_score(scores: dict[str, Any], best_by: str) -> float:
    """The validation score in a summary or a metrics record, with higher being better."""
    return float(scores[f"valid_{best_by}"]) * (-1 if best_by == "perplexity" else 1)


def progress(config: TrainConfig, step: int, seconds: float, epochs: float) -> float | None:
    """The share of the run that is done, by the nearest limit. None if there is no limit."""
    spent = ((step, config.max_steps), (seconds / 60, config.max_minutes), (epochs, config.max_epochs))
    return max((used / limit for used, limit in spent if limit), default=None)


def learning_rate(config: TrainConfig, step: int, done: float | None, epochs: float) -> float:
    """The rate for the step that follows `step` earlier ones, with the share `done` of the run behind it."""
    warmup = max(1, config.warmup_steps)
    if config.schedule == "halving":  # Sutskever et al. 2014, section 3.4.
        late = epochs - config.halve_after_epochs
        factor = 0.5 ** (1 + late // config.halve_every_epochs) if late >= 0 else 1.0
    elif config.schedule == "inverse_sqrt" or done is None:  # Vaswani et al. 2017, equation 3.
        factor = math.sqrt(warmup / (step + 1))
    else:
        warmup = min(warmup, max(1, config.max_steps // 10)) if config.max_steps else warmup
        factor = (1 - done) / _FALLING_SHARE
    return config.learning_rate * min(1.0, (step + 1) / warmup, factor)
