"""What the leader tells every rank to do. It broadcasts one command at a time, and `Worker.execute` carries it out."""

from dataclasses import dataclass

from raynmt.engine.batching import Batch
from raynmt.training.records import ValidatedStep
from raynmt.training.state import TrainingState


@dataclass(frozen=True)
class TrainStep:
    """Train on the global batch, after `step` earlier steps."""

    batch: Batch
    step: int
    learning_rate: float


@dataclass(frozen=True)
class Validate:
    """Score the current weights on the validation set."""


@dataclass(frozen=True)
class SaveModel:
    """Write the weights that were just validated into the run's `model/`."""

    scores: ValidatedStep


@dataclass(frozen=True)
class ScoreBestModel:
    """Score the model that the run keeps, on the set `valid` or `test`. Its weights replace those of the last step."""

    dataset: str


@dataclass(frozen=True)
class SaveCheckpoint:
    state: TrainingState


@dataclass(frozen=True)
class LoadCheckpoint:
    step: int


@dataclass(frozen=True)
class DescribeActors:
    pass


@dataclass(frozen=True)
class Shutdown:
    pass


Command = (
    TrainStep | Validate | SaveModel | ScoreBestModel | SaveCheckpoint | LoadCheckpoint | DescribeActors | Shutdown
)
