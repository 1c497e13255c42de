"""What the leader must remember of a run. Every checkpoint holds it."""

from dataclasses import dataclass, field

from raynmt.data.curriculum.stream import Position
from raynmt.training.records import ValidatedStep


@dataclass
class TrainingState:
    """The two norms are the source embedding's: at the start, and the highest since."""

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
    initial_scores: ValidatedStep | None = None
    best_statistics: list[list[float]] | None = None
    """Each validation sentence's counts behind `best_score`, where the set is so small that a loss must be tested."""
