"""What a run reports: the rows of `metrics.jsonl`, and `summary.json`. See `docs/formats.md`."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass, field
from typing import Literal, Protocol

from raynmt.storage import records
from raynmt.storage.records import JsonObject

Metric = Literal["bleu", "chrf", "perplexity"]
METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF", "perplexity": "perplexity"}

MIN_VALID_PAIRS = 20
"""A smaller validation set is not used for selection, since even a bootstrap of it is unreliable."""
RELIABLE_VALID_PAIRS = 500
"""From this size on, the better score wins. Between the two sizes, a difference must be significant."""


@dataclass(frozen=True)
class Scores:
    bleu: float
    chrf: float
    perplexity: float


@dataclass(frozen=True)
class ValidatedStep:
    """A step's scores on the validation set, and on each of `data.valid_sets`.

    Under `data.directions` these are means, and `directions` has each one's own scores on the validation set.
    """

    step: int
    valid_bleu: float
    valid_chrf: float
    valid_perplexity: float
    valid_signature: str
    valid_sets: dict[str, Scores] = field(default_factory=dict)
    directions: dict[str, Scores] = field(default_factory=dict)

    def as_row(self) -> MetricRow:
        named_scores = {
            f"valid_{name}_{metric}": value
            for name, scores in self.valid_sets.items()
            for metric, value in dataclasses.asdict(scores).items()
        }
        return MetricRow(
            self.step,
            valid_bleu=self.valid_bleu,
            valid_chrf=self.valid_chrf,
            valid_perplexity=self.valid_perplexity,
            named_scores=named_scores,
            directions=self.directions or None,
        )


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
    narrowing: float | None = None
    kept_share: float | None = None
    named_scores: dict[str, float] = field(default_factory=dict)
    """The scores on `data.valid_sets`. The file has them beside the others, as in `valid_news_bleu`."""
    directions: dict[str, Scores] | None = None
    """Each direction's validation scores."""
    shares: dict[str, float] | None = None
    """Each direction's share of the pairs. A row has them if it is validated, or if they have changed."""

    def numbers(self) -> dict[str, float]:
        """All measurements but the step, by flat names such as `loss`, `valid_bleu/en>de` and `share/en>de`."""
        flat = {name: value for name, value in self.to_json().items() if isinstance(value, int | float)}
        del flat["step"]
        for direction, scores in (self.directions or {}).items():
            flat |= {f"valid_{metric}/{direction}": value for metric, value in dataclasses.asdict(scores).items()}
        return flat | {f"share/{direction}": share for direction, share in (self.shares or {}).items()}

    @property
    def is_past_curriculum(self) -> bool:
        return self.competence == 1 and self.narrowing in (None, 1)

    def to_json(self) -> JsonObject:
        taken = {key: value for key, value in records.to_json(self).items() if value is not None}
        del taken["named_scores"]
        return taken | dict(self.named_scores)

    @classmethod
    def from_json(cls, value: object, origin: object) -> MetricRow:
        stored = records.parse(JsonObject, value, origin)
        named_scores = {key: stored[key] for key in stored if re.fullmatch(r"valid_\w+_(bleu|chrf|perplexity)", key)}
        return records.parse(cls, stored | {"named_scores": named_scores}, origin)

    def updated(self, later: MetricRow) -> MetricRow:
        """This row, with the measurements of a later one of the same step."""
        return MetricRow.from_json(self.to_json() | later.to_json(), "A metric row")


@dataclass(frozen=True)
class ActorInfo:
    """`peak_mib` is the most host memory that the actor's process has held."""

    role: str
    node: str
    pid: int
    parameters: int
    peak_mib: int


@dataclass(frozen=True)
class DirectionSummary:
    """One direction's scores, which are None where a set lacks it, its training `pairs`, and its last `share`."""

    pairs: int
    share: float
    bleu: float | None = None
    chrf: float | None = None
    perplexity: float | None = None
    signature: str | None = None
    test_bleu: float | None = None
    test_chrf: float | None = None
    test_perplexity: float | None = None


@dataclass(frozen=True)
class RunSummary:
    """The scores are those of the kept model, which is from `best_step`. `initial` has those of step 0."""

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
    valid_sets: dict[str, Scores] = field(default_factory=dict)
    initial: ValidatedStep | None = None
    tokenizer_note: str | None = None
    directions: dict[str, DirectionSummary] = field(default_factory=dict)
    """Under `data.directions`, by names such as `en>de`. The other scores are then means over these."""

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


def metric_value(scores: Validated, metric: Metric) -> float:
    value = {"bleu": scores.valid_bleu, "chrf": scores.valid_chrf, "perplexity": scores.valid_perplexity}[metric]
    assert value is not None, "this step was not validated"
    return value


def validation_score(scores: Validated, best_by: Metric) -> float:
    """The score that `train.best_by` names, with higher being better."""
    value = metric_value(scores, best_by)
    return -value if best_by == "perplexity" else value
