"""Checking a machine or a cluster before training on it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raynmt.commands.api.types import Result

if TYPE_CHECKING:
    from raynmt.storage.location import PathLike


def check(*, device: str = "auto", run_folder: PathLike | None = None) -> Result:
    """Check each node's devices, the collectives between them, MLflow, and a `run_folder`. `ok` says if all holds."""
    from raynmt.cluster import checking
    from raynmt.storage.location import Location

    return checking.check(device, None if run_folder is None else Location.of(run_folder)).to_json()
