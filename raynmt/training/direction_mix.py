"""The leader's side of a run in many directions: it sets their shares, logs them, and sums each direction up."""

import dataclasses
import math
from collections.abc import Callable

from raynmt.data.curriculum.mixed_stream import MixedStream
from raynmt.data.curriculum.stream import Stream
from raynmt.evaluation.metrics import MeanOfDirections, Metrics
from raynmt.training.direction_competence import PROBE_PAIRS, DirectionGains, probe_interval
from raynmt.training.progress import TrainingState
from raynmt.training.records import DirectionSummary, MetricRow, ValidatedStep
from raynmt.training.run_folder import Job
from raynmt.training.validation import Evaluation, batch_pairs


class DirectionMix:
    """It does nothing in a run of one direction. `measure` returns each direction's loss on the probe's pairs."""

    def __init__(
        self, job: Job, state: TrainingState, stream: Stream, measure: Callable[[], list[float | None]]
    ) -> None:
        manifest, self._config = job.corpus.manifest, job.config.balance
        self._directions, self._state, self._measure = manifest.directions, state, measure
        self._stream = stream if isinstance(stream, MixedStream) else None
        probed_pairs = sum(min(PROBE_PAIRS, each.set_sizes.get("valid", 0)) for each in manifest.directions)
        self._interval = probe_interval(probed_pairs, batch_pairs(job.config, manifest))
        self._logged_shares: dict[str, float] = {}

    @property
    def is_probe_due(self) -> bool:
        return bool(self._stream) and self._config.by == "competence" and self._state.step % self._interval == 0

    def probe(self) -> None:
        """Measure the losses, and mix by the new shares from the stream's next window on."""
        assert self._stream
        losses, gains = self._measure(), self._state.direction_gains
        if all(each is None or math.isfinite(each) for each in losses):  # The next validation reports a divergence.
            self._state.direction_gains = gains = gains.after(losses) if gains else DirectionGains.first(losses)
            self._stream.set_shares(gains.shares(self._stream.balance, self._config.temperature))

    def _shares(self) -> dict[str, float]:
        shares = self._stream.shares.tolist() if self._stream else []
        return {each.name: float(f"{share:.4g}") for each, share in zip(self._directions, shares, strict=True)}

    def with_shares(self, row: MetricRow) -> MetricRow:
        """The row with the shares, if it is validated or if they have changed. Each row would be too much for 200."""
        shares = self._shares()
        if not shares or (shares == self._logged_shares and row.valid_bleu is None):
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
