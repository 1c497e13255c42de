"""Showing what a run would make of a corpus."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raynmt import advice
from raynmt.api.types import Overrides, Result

if TYPE_CHECKING:
    from raynmt.storage import PathLike


def inspect(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Write `report.html` and `pairs.tsv` into the folder `out`. Returns what the top of the page says."""
    from raynmt import records
    from raynmt.command_config import load_resolved
    from raynmt.storage import Location

    resolved = load_resolved(config, overrides)
    from raynmt.cluster import inspecting

    keys = [advice.override(key, value) for key, value in (overrides or {}).items()]
    train_command = " ".join([advice.command("train", config), *keys, "--out runs/first"])
    return records.to_json(inspecting.inspect(resolved, Location.of(out), train_command))
