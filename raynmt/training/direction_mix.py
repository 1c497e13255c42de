"""The leader's side of a run in many directions: it sets their shares, logs them, and sums each direction up."""

import dataclasses
import math
from collections.abc import Callable

from raynmt.data.curriculum.mixed_stream import MixedStream
from raynmt.data.curriculum.stream import pairs_per_batch
from raynmt.evaluation.metrics import MeanOfDirections, Metrics
from raynmt.training.direction_competence import DirectionGains, ProbeSchedule
from raynmt.training.progress import TrainingState
from raynmt.training.records import DirectionSummary, MetricRow, ValidatedStep
from raynmt.training.run_folder import Job
from raynmt.training.validation import Evaluation


class DirectionMix:
    """`measure` returns each direction's loss on the probe's pairs."""

    def __init__(
        self, job: Job, state: TrainingState, stream: MixedStream, measure: Callable[[], list[float | None]]
    ) -> None:
        manifest, self._config = job.corpus.manifest, job.config.balance
        self._directions, self._state, self._measure = manifest.directions, state, measure
        self._stream = stream
        valid_pairs = [each.set_sizes.get("valid", 0) for each in manifest.directions]
        self._probes = ProbeSchedule.of(valid_pairs, pairs_per_batch(manifest, job.config.train))
        self._logged_shares: dict[str, float] = {}

    @property
    def is_probe_due(self) -> bool:
        return self._config.by == "competence" and self._probes.is_due(self._state.step)

    def probe(self) -> None:
        """Measure the losses, and mix by the new shares from the stream's next window on."""
        losses, gains = self._measure(), self._state.direction_gains
        if all(each is None or math.isfinite(each) for each in losses):  # The next validation reports a divergence.
            self._state.direction_gains = gains = gains.after(losses) if gains else DirectionGains.first(losses)
            self._stream.set_shares(gains.shares(self._stream.balance, self._stream.first_shares))

    def _shares(self) -> dict[str, float]:
        shares = self._stream.shares.tolist()
        return {each.name: float(f"{share:.4g}") for each, share in zip(self._directions, shares, strict=True)}

    def with_shares(self, row: MetricRow) -> MetricRow:
        """The row with the shares, if it is validated or if they have changed. Each row would be too much for 200."""
        shares = self._shares()
        if shares == self._logged_shares and row.valid_bleu is None:
            return row
        self._logged_shares = shares
        return dataclasses.replace(row, shares=shares)

    def summarize(self, best: ValidatedStep, test: Evaluation | None, metrics: Metrics) -> dict[str, DirectionSummary]:
        """`metrics` are those of the validation set."""
        summaries = {}
        for direction, (name, share) in zip(self._directions, self._shares().items(), strict=True):
            summary = DirectionSummary(direction.pairs, share)
            if (scores := best.directions.get(name)) and isinstance(metrics, MeanOfDirections):
                summary = dataclasses.replace(summary, **vars(scores), signature=metrics.directions[name].signature())
            if test and (scores := test.directions.get(name)):
                summary = dataclasses.replace(summary, **{f"test_{key}": value for key, value in vars(scores).items()})
            summaries[name] = summary
        return summaries
