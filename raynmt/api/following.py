"""Following a run or a sweep from outside the command that trains it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raynmt.api.types import Result
from raynmt.errors import InputError

if TYPE_CHECKING:
    from raynmt.storage import PathLike
    from raynmt.sweeping.folder import SweepFolder
    from raynmt.training.run_folder import RunFolder


def _open(folder: PathLike) -> RunFolder | SweepFolder:
    """The run or the sweep in `folder`, which may still be preparing its corpus."""
    from raynmt.corpus.folder import is_begun_by_first_release
    from raynmt.storage import Location
    from raynmt.sweeping.folder import SweepFolder
    from raynmt.training.run_folder import RunFolder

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
    from raynmt import records
    from raynmt.sweeping.status import sweep_status
    from raynmt.training.run_folder import RunFolder
    from raynmt.training.status import run_status

    opened = _open(folder)
    if isinstance(opened, RunFolder):
        return {"kind": "run", **records.to_json(run_status(opened))}
    return {"kind": "sweep", **records.to_json(sweep_status(opened))}
