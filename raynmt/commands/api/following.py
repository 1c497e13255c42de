"""Following a run or a sweep from outside the command that trains it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raynmt.commands.api.types import Result
from raynmt.errors import InputError

if TYPE_CHECKING:
    from raynmt.storage.location import PathLike
    from raynmt.training.run_folder import RunFolder
    from raynmt.training.sweeps.folder import SweepFolder


def _open(folder: PathLike) -> RunFolder | SweepFolder:
    """The run or the sweep in `folder`, which may still be preparing its corpus."""
    from raynmt.data.folder import is_begun_by_first_release
    from raynmt.storage.location import Location
    from raynmt.training.run_folder import RunFolder
    from raynmt.training.sweeps.folder import SweepFolder

    place = Location.of(folder)
    if not place.is_folder():
        cause = "is a file" if place.exists() else "does not exist"
        raise InputError(f"{place} {cause}. Give the --out folder of a run or a sweep.")
    run, sweep = RunFolder(place), SweepFolder(place)
    if run.exists():
        return run
    if sweep.exists() or sweep.files.is_claimed:
        return sweep
    if run.files.is_claimed or is_begun_by_first_release(run.corpus):
        return run
    raise InputError(f"{place} holds neither a run nor a sweep. Give the --out folder of one.")


def status(folder: PathLike) -> Result:
    """Whether the run or the sweep in `folder` is running, stopped or done, and how far it has come."""
    from raynmt.storage import records
    from raynmt.training.run_folder import RunFolder
    from raynmt.training.status import run_status
    from raynmt.training.sweeps.status import sweep_status

    opened = _open(folder)
    if isinstance(opened, RunFolder):
        return {"kind": "run", **records.to_json(run_status(opened))}
    return {"kind": "sweep", **records.to_json(sweep_status(opened))}


def track(folder: PathLike) -> Result:
    """Send the run or the sweep in `folder` to MLflow, as far as the store lacks it. Returns its place there."""
    from raynmt.training.sweeps.folder import SweepFolder
    from raynmt.training.tracking.sending import send
    from raynmt.training.tracking.uris import redact, tracking_uri

    opened = _open(folder)
    if not opened.exists():
        raise InputError(f"Training has not begun in {opened.folder}, so there is nothing to send yet.")
    uri = tracking_uri(opened.folder)
    run_id = send(opened.folder, uri, opened.summary.read_json() if opened.summary.exists() else None)
    if isinstance(opened, SweepFolder):
        for run in map(opened.run, opened.trials()):
            if run.exists():
                send(run.folder, uri, run.summary.read_json() if run.summary.exists() else None, opened.folder)
    return {"mlflow_tracking_uri": redact(uri), "mlflow_run_id": run_id}
