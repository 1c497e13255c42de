"""Showing what a run would make of a corpus."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raynmt.commands.api.types import Overrides, Result
from raynmt.errors import shell_command, shell_override

if TYPE_CHECKING:
    from raynmt.storage.location import PathLike


def inspect(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Write `report.html` and `pairs.tsv` into the folder `out`. Returns what the top of the page says."""
    from raynmt.commands.config import load_resolved
    from raynmt.storage import records
    from raynmt.storage.location import Location

    resolved = load_resolved(config, overrides, also_used=("data.scores",))
    from raynmt.commands import inspect as inspecting

    keys = [shell_override(key, value) for key, value in (overrides or {}).items()]
    train_command = " ".join([shell_command("train", config), *keys, "--out runs/first"])
    return records.to_json(inspecting.inspect(resolved, Location.of(out), train_command))
