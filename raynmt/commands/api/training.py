"""Preparing corpora, training and sweeping."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from raynmt.commands.api.types import Overrides, Result
from raynmt.errors import InputError, shell_command, shell_override, shell_quote

if TYPE_CHECKING:
    from raynmt.config.schema import Config
    from raynmt.storage.location import PathLike


def _resolved(
    config: PathLike, overrides: Overrides, out: PathLike | None = None, also_used: tuple[str, ...] = ()
) -> Config:
    from raynmt.commands.config import load_resolved

    return load_resolved(config, overrides, out, also_used)


def _inspect_command(config: PathLike, overrides: Overrides, out: PathLike) -> str:
    """The command that shows what was found in this config's corpus. It writes beside `out`."""
    from raynmt.storage.location import Location

    folder = Location.of(out)
    keys = [shell_override(key, value) for key, value in (overrides or {}).items()]
    return " ".join([shell_command("inspect", config), *keys, "--out", shell_quote(f"{folder}-inspection")])


def prepare(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Clean, score, encode and rank a corpus into the folder `out`. Returns its manifest."""
    from raynmt.data.preparation.preview import first_pairs
    from raynmt.storage import records
    from raynmt.storage.location import Location

    resolved = _resolved(config, overrides, out, also_used=("data.scores",))  # A later run may rank by them.
    if resolved.data.prepared:
        raise InputError("data.prepared names a corpus that is prepared already. Set data.train in its place.")
    from raynmt.commands import train as running

    corpus, index = running.prepare(
        resolved, Location.of(out), inspect_command=_inspect_command(config, overrides, out)
    )
    difficulty = {key: value for key, value in records.to_json(index).items() if key not in ("rows", "groups")}
    return records.to_json(corpus.manifest) | {
        "difficulty": {"measure": resolved.curriculum.measure, **difficulty},
        "judged_bad": corpus.manifest.judged_bad,
        "first_pairs": [list(pair) for pair in first_pairs(corpus.folder, resolved.data)],
    }


def train(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Train in the run folder `out`, or go on with the run there. Returns its summary."""
    from raynmt.config.loading import recipe_of
    from raynmt.storage.location import Location

    resolved, inspect_command = _resolved(config, overrides, out), _inspect_command(config, overrides, out)
    from raynmt.commands import train as running

    return running.train(
        resolved, Location.of(out), inspect_command=inspect_command, recipe=recipe_of(config)
    ).to_json()


def sweep(config: PathLike, overrides: Overrides = None, *, out: PathLike) -> Result:
    """Run the search or the ablation in the config's `sweep` keys, or go on with it. Returns its summary."""
    from raynmt.config.loading import recipe_of
    from raynmt.storage.location import Location
    from raynmt.training.sweeps.trials import DEFAULT_SEARCH_KEYS

    resolved = _resolved(config, overrides, out, also_used=DEFAULT_SEARCH_KEYS)
    from raynmt.commands import sweep as sweeping

    return sweeping.sweep(resolved, Location.of(out), _inspect_command(config, overrides, out), recipe_of(config))


def dry_run(
    config: PathLike, overrides: Overrides = None, *, gpus: int | None = None, gpu_memory: float | None = None
) -> Result:
    """Each actor's role, parameters and memory, and a layout that fits. Needs no data, Ray or GPU.

    The plan is for this machine, or else for so many `gpus` of `gpu_memory` GiB each. For this machine, a run that is
    given in steps also gets its `duration`, from a few seconds of measuring.
    """
    from raynmt.config.loading import load_config
    from raynmt.storage import records
    from raynmt.training.planning.dry_run import size_up
    from raynmt.training.planning.fitting import Devices

    if gpus is None and gpu_memory is None:
        from raynmt.cluster.measuring import threads_here

        resolved = _resolved(config, overrides)
        return records.to_json(size_up(resolved, threads=threads_here(resolved.parallel)))
    if gpus is None or gpu_memory is None or not (gpus >= 1 and 0 < gpu_memory < math.inf):
        raise InputError("Give both the number of GPUs and the GiB of each, as in --gpus 8 --gpu-memory 24.")
    if load_config(config, overrides).train.auto:
        raise InputError("train.auto measures its devices, so it cannot plan for GPUs elsewhere. Leave out --gpus.")
    return records.to_json(size_up(_resolved(config, overrides), Devices("cuda", gpus, round(1024 * gpu_memory))))
