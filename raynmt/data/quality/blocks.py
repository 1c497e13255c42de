"""Runs of misaligned pairs, and the offset at which their sources find their translations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_LEAST_PAIRS = 4
_PROBES = 8  # The pairs of a run that try each offset.
_REACHES = (3, 12, 50)  # Further offsets are tried only where nearer ones failed.
_LEAST_TRIALS, _TRIALS_PER_PAIR = 6000, 0.3  # What may be spent on trying offsets in a part.
# In log ratios. An offset fits if its probes have a high mean, or a positive one far above any other offset's.
_MOST_PER_PROBE, _LEAST_MEAN, _LEAST_LEAD = 4.0, 1.5, 3.0
_CLEARLY_BAD = -1.5
_MOST_GROWTH = 16  # In pairs, at each end.

LogRatios = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Weighs the sources of some rows beside the targets of others."""


@dataclass(frozen=True)
class RowRange:
    """Rows of a part, from `start` up to `stop`."""

    start: int
    stop: int
    offset: int | None


def _find_offsets(bounds: np.ndarray, rows: int, weigh: LogRatios) -> dict[int, int]:
    """The offset of each run that has one, by its index in `bounds` [runs, 2]. Earlier runs are served first."""
    found: dict[int, int] = {}
    budget, reached = _LEAST_TRIALS + int(_TRIALS_PER_PAIR * rows), 0
    for reach in _REACHES:
        offsets = np.array([sign * size for size in range(reached + 1, reach + 1) for sign in (1, -1)])
        runs = [run for run in range(len(bounds)) if run not in found][: budget // (_PROBES * len(offsets))]
        if not runs:
            break
        starts, sizes = bounds[runs, 0], bounds[runs, 1] - bounds[runs, 0]
        probes = starts[:, None] + ((np.arange(_PROBES) + 0.5) / _PROBES * sizes[:, None]).astype(int)
        sources, targets = np.broadcast_arrays(probes[:, None], probes[:, None] + offsets[:, None])
        inside = (targets >= 0) & (targets < rows)
        log_ratios = np.zeros(sources.shape)  # [runs, offsets, probes]
        log_ratios[inside] = np.nan_to_num(weigh(sources[inside], targets[inside]))
        means = log_ratios.clip(-_MOST_PER_PROBE, _MOST_PER_PROBE).mean(2)
        second, best = np.sort(means)[:, -2:].T
        fits = (best >= _LEAST_MEAN) | ((best > 0) & (best - second >= _LEAST_LEAD))
        found |= {runs[index]: int(offsets[means[index].argmax()]) for index in np.flatnonzero(fits)}
        budget, reached = budget - sources.size, reach
    return found


def _grown(runs: list[RowRange], log_ratios: np.ndarray, weigh: LogRatios) -> list[RowRange]:
    """Move each end outwards as far as the sources fit the targets at the run's offset better than their own."""
    steps, rows = np.arange(_MOST_GROWTH), len(log_ratios)
    sources = np.array([[run.start - 1 - steps, run.stop + steps] for run in runs])  # [runs, ends, steps]
    targets = sources + np.array([run.offset or 0 for run in runs])[:, None, None]
    tried = (sources != targets) & (np.minimum(sources, targets) >= 0) & (np.maximum(sources, targets) < rows)
    gains = np.full(sources.shape, -np.inf)
    if tried.any():
        moved, own = np.nan_to_num(weigh(sources[tried], targets[tried])), log_ratios[sources[tried]]
        gains[tried] = moved.clip(-_MOST_PER_PROBE, _MOST_PER_PROBE) - own.clip(0, 2 * _MOST_PER_PROBE)
    totals = gains.cumsum(2)
    growths = np.where(totals.max(2) > 0, totals.argmax(2) + 1, 0).tolist()
    grown: list[RowRange] = []
    for run, (before, after), limit in zip(runs, growths, [*(run.start for run in runs[1:]), rows], strict=True):
        grown.append(
            RowRange(max(run.start - before, grown[-1].stop if grown else 0), min(run.stop + after, limit), run.offset)
        )
    return grown


def find_runs(in_block: np.ndarray, log_ratios: np.ndarray, weigh: LogRatios | None) -> list[RowRange]:
    """The runs where `in_block` [pairs] is true, if an offset mends them or their pairs are clearly bad.

    The rest are stretches that the scorer knows little about, such as lists of rare words.
    """
    bounds = np.flatnonzero(np.diff(in_block, prepend=False, append=False)).reshape(-1, 2)
    sizes = bounds[:, 1] - bounds[:, 0]
    bounds = bounds[np.argsort(-sizes, kind="stable")[: (sizes >= _LEAST_PAIRS).sum()]]
    offsets = _find_offsets(bounds, len(in_block), weigh) if weigh else {}
    runs = [RowRange(start, stop, offsets.get(index)) for index, (start, stop) in enumerate(bounds.tolist())]
    runs = [run for run in runs if run.offset or np.median(log_ratios[run.start : run.stop]) <= _CLEARLY_BAD]
    runs.sort(key=lambda run: run.start)
    return _grown(runs, log_ratios, weigh) if weigh and offsets else runs
