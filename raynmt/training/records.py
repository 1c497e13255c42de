"""What a run reports: the rows of `metrics.jsonl`, and `summary.json`. See `docs/formats.md`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal, Protocol

from raynmt import records
from raynmt.records import JsonObject

Metric = Literal["bleu", "chrf", "perplexity"]


@dataclass(frozen=True)
class MetricRow:
    """One step's measurements. Those that were not taken at that step are None, and are left out of the file."""

    step: int
    loss: float | None = None
    competence: float | None = None
    max_difficulty: float | None = None
    tokens_per_second: float | None = None
    learning_rate: float | None = None
    gradient_norm: float | None = None
    valid_bleu: float | None = None
    valid_chrf: float | None = None
    valid_perplexity: float | None = None
    embedding_norm: float | None = None
    seconds: float | None = None
    epochs: float | None = None
    tokens: int | None = None

    def to_json(self) -> JsonObject:
        return {key: value for key, value in records.to_json(self).items() if value is not None}

    def updated(self, later: MetricRow) -> MetricRow:
        """This row, with the measurements of a later one of the same step."""
        return dataclasses.replace(self, **{key: getattr(later, key) for key in later.to_json()})


@dataclass(frozen=True)
class ActorInfo:
    """`peak_mib` is the most host memory that the actor's process has held."""

    role: str
    node: str
    pid: int
    parameters: int
    peak_mib: int


@dataclass(frozen=True)
class RunSummary:
    """The scores are those of the model that the run keeps, which is from `best_step`."""

    steps: int
    seconds: float
    resumed_from: list[int]
    best_step: int
    signature: str
    valid_bleu: float
    valid_chrf: float
    valid_perplexity: float
    pruned: bool
    actors: list[ActorInfo]
    test_bleu: float | None = None
    test_chrf: float | None = None
    test_perplexity: float | None = None
    mlflow_tracking_uri: str | None = None
    mlflow_run_id: str | None = None

    def to_json(self) -> JsonObject:
        return records.to_json(self)


class Validated(Protocol):
    """A `MetricRow`, a `RunSummary`, or anything else that has validation scores."""

    @property
    def valid_bleu(self) -> float | None: ...
    @property
    def valid_chrf(self) -> float | None: ...
    @property
    def valid_perplexity(self) -> float | None: ...


def validation_score(scores: Validated, best_by: Metric) -> float:
    """The score that `train.best_by` names, with higher being better."""
    value = {"bleu": scores.valid_bleu, "chrf": scores.valid_chrf, "perplexity": scores.valid_perplexity}[best_by]
    assert value is not None, "this step was not validated"
    return -value if best_by == "perplexity" else value
