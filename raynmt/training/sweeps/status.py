"""A sweep's status, from its folder alone. It writes nothing, and needs neither torch nor Ray."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

from raynmt.storage.locking import is_locked
from raynmt.training import last_error
from raynmt.training.last_error import LastError
from raynmt.training.records import Metric, metric_value
from raynmt.training.status import RunStatus, State, run_status
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import Trial, fixed_trials

_READER_THREADS = 8  # Reading a trial mostly waits for a remote store.


@dataclass(frozen=True)
class TrialStatus:
    """`outcome` is that of the sweep's record. `run` is None until the trial has begun."""

    name: str
    outcome: Literal["pending", "finished", "pruned", "failed"]
    error: str | None
    run: RunStatus | None


@dataclass(frozen=True)
class SweepStatus:
    """`best_trial` is the winner once the sweep is done. Until then it is the trial with the best score so far."""

    state: State
    trials_ended: int = 0
    total_trials: int | None = None
    seconds_left: float | None = None
    best_by: Metric | None = None
    best_score: float | None = None
    best_trial: str | None = None
    layout: str | None = None
    last_error: LastError | None = None
    trials: list[TrialStatus] = field(default_factory=list)


@dataclass(frozen=True)
class _Summary:
    """The keys of `summary.json` that every release wrote, and the metric if it is named."""

    best_trial: str | None
    trials: dict[str, str]
    ranked_by: Metric | None = None


def _trial_status(sweep: SweepFolder, trial: Trial, is_sweep_running: bool) -> TrialStatus:
    run = sweep.run(trial)
    status = run_status(run, is_sweep_running and trial.status == "pending") if run.folder.exists() else None
    return TrialStatus(trial.name, trial.status, trial.error or None, status)


def _final_summary(sweep: SweepFolder, trials: list[Trial]) -> _Summary | None:
    """None unless it covers every trial. A sweep that is given more trials keeps its old summary until it ends."""
    if not sweep.summary.exists():
        return None
    summary = sweep.summary.read_record(_Summary)
    return summary if summary.trials == {trial.name: trial.status for trial in trials} else None


def _seconds_left(trials: list[TrialStatus], total: int) -> float | None:
    """The remaining work, divided by the number of running trials. One yet to begin is assumed to be average."""
    lengths, remaining, ended, running = [], [], 0, 0
    for trial in trials:
        ended += trial.outcome != "pending"
        if trial.run is None or trial.outcome == "failed":
            continue
        running += trial.run.state == "running"
        if trial.run.seconds_left is not None:
            lengths.append(trial.run.seconds + trial.run.seconds_left)
            remaining += [trial.run.seconds_left] if trial.outcome == "pending" else []
    if not lengths:
        return None
    return (sum(remaining) + (total - ended - len(remaining)) * statistics.mean(lengths)) / max(1, running)


def _best_so_far(trials: list[TrialStatus], metric: Metric) -> tuple[str | None, float | None]:
    scores = {
        trial.name: trial.run.best_score
        for trial in trials
        if trial.run and trial.run.best_by == metric and trial.run.best_score is not None and trial.outcome != "failed"
    }
    choose = min if metric == "perplexity" else max
    return choose(scores.items(), key=lambda item: item[1]) if scores else (None, None)


def _last_error(sweep: SweepFolder, trials: list[TrialStatus]) -> LastError | None:
    """The sweep's own, or else the newest of a trial."""
    errors = [
        LastError(f"{trial.name}: {trial.run.last_error.message}", trial.run.last_error.time)
        for trial in trials
        if trial.run and trial.run.last_error
    ]
    return last_error.read(sweep.folder) or max(errors, key=lambda error: error.time, default=None)


def sweep_status(sweep: SweepFolder) -> SweepStatus:
    is_running = is_locked(sweep.folder)
    if not sweep.exists():
        return SweepStatus("running" if is_running else "stopped", last_error=last_error.read(sweep.folder))

    config, recorded = sweep.config(), sweep.trials()
    with ThreadPoolExecutor(_READER_THREADS) as pool:
        trials = list(pool.map(lambda trial: _trial_status(sweep, trial, is_running), recorded))
    summary = None if is_running else _final_summary(sweep, recorded)
    if summary:
        metric, total = summary.ranked_by or config.train.best_by, len(trials)
        winner = sweep.read_trial(summary.best_trial) if summary.best_trial else None
        best_trial, best_score = summary.best_trial, metric_value(winner.result, metric) if winner else None
    else:
        planned = len(fixed_trials(config)) if config.sweep.arms else config.sweep.trials
        metric, total = config.train.best_by, max(planned, len(trials))
        best_trial, best_score = _best_so_far(trials, metric)
    layouts = dict.fromkeys(trial.run.layout for trial in trials if trial.run and trial.run.layout)
    return SweepStatus(
        state="running" if is_running else "done" if summary else "stopped",
        trials_ended=sum(trial.outcome != "pending" for trial in trials),
        total_trials=total,
        seconds_left=0.0 if summary else _seconds_left(trials, total),
        best_by=metric,
        best_score=best_score,
        best_trial=best_trial,
        layout=", ".join(layouts) or None,
        last_error=_last_error(sweep, trials),
        trials=trials,
    )
