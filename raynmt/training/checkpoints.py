"""Saving and resuming checkpoints, which any layout can load.

Each rank writes one file, and a manifest, written last, commits them. The first replica writes the weights, and every
replica its shard of the optimizer's state. Every rank calls `save` and `load`. The leader decides when, with
`Checkpointer` and `resume`. `CheckpointFolders` in `run_folder` lists and deletes checkpoints without torch.
"""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from raynmt.config.schema import TrainConfig
from raynmt.engine.loss_scale import LossScale
from raynmt.engine.step import Engine
from raynmt.engine.tied_weights import broadcast_tied_weights
from raynmt.errors import DamagedFile, TrainingError
from raynmt.models.tensor_files import open_tensors, write_tensors
from raynmt.storage import records
from raynmt.storage.location import Location, read_versioned
from raynmt.training.progress import TrainingState
from raynmt.training.run_folder import CHECKPOINT_MANIFEST, CheckpointFolders

log = logging.getLogger(__name__)
FORMAT_VERSION = 1


@dataclass(frozen=True)
class CheckpointFile:
    """`rows` says, for each tensor in the file, where its rows start and end in the whole of that tensor."""

    name: str
    crc32: int
    rows: dict[str, tuple[int, int]]


@dataclass(frozen=True)
class CheckpointManifest:
    format_version: int
    state: TrainingState
    files: list[CheckpointFile]
    loss_scale: LossScale | None = None


@dataclass(frozen=True)
class _Slice:
    """The rows `start` to `stop` of a tensor, which this rank holds."""

    tensor: Tensor
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.tensor)


def _local_slices(engine: Engine) -> dict[str, _Slice]:
    """By the tensors' names in a checkpoint, which are `SLOT/PARAMETER`."""
    return {
        f"{slot}/{name}": _Slice(tensor, engine.row_offset(slot, name))
        for slot, tensors in engine.state().items()
        for name, tensor in tensors.items()
    }


def _slices_to_write(engine: Engine) -> dict[str, _Slice]:
    """The local slices that no earlier replica also holds."""
    if engine.mesh.replica == 0:
        return _local_slices(engine)
    if not engine.sharding.is_sharded:
        return {}
    return {key: each for key, each in _local_slices(engine).items() if not key.startswith("weights/")}


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            crc = zlib.crc32(block, crc)
    return crc


def _write_file(file: Location, slices: dict[str, _Slice], dtype: torch.dtype) -> CheckpointFile:
    with file.writing() as path:
        write_tensors(path, {key: each.tensor for key, each in slices.items()}, dtype)
        return CheckpointFile(
            file.name, _checksum(path), {key: (each.start, each.stop) for key, each in slices.items()}
        )


def save(engine: Engine, folders: CheckpointFolders, state: TrainingState) -> bool:
    """Every rank calls this, with the leader's `state`. False if the weights have diverged, and nothing was written."""
    mesh, folder, slices = engine.mesh, folders.folder(state.step), _slices_to_write(engine)
    if mesh.is_leader:
        folders.delete(state.step)  # An earlier attempt may have left an incomplete or unusable one.
    is_finite = all(weight.norm().isfinite() for weight in engine.state()["weights"].values())
    if not all(mesh.all_gather_object(is_finite)):
        return False

    outcome: CheckpointFile | str | None = None
    if slices:
        try:
            outcome = _write_file(folder / f"rank-{mesh.rank}.safetensors", slices, engine.precision.weights)
        except OSError as error:
            outcome = str(error)
    outcomes = mesh.all_gather_object(outcome)
    for failure in outcomes:
        if isinstance(failure, str):
            raise TrainingError(f"Could not write the checkpoint {folder}: {failure}. Make room, and run this again.")
    if mesh.is_leader:
        files = [each for each in outcomes if isinstance(each, CheckpointFile)]
        manifest = CheckpointManifest(FORMAT_VERSION, state, files, engine.loss_scale)
        (folder / CHECKPOINT_MANIFEST).write_json(records.to_json(manifest))
    return True


def _read_file(folder: Location, stored: CheckpointFile, slices: dict[str, _Slice]) -> dict[str, int]:
    """Fill the rows of `slices` that this file holds. Returns the number of rows filled, by slice."""
    overlaps = {}
    for key in slices.keys() & stored.rows.keys():
        file_start, file_stop = stored.rows[key]
        if rows := range(max(file_start, slices[key].start), min(file_stop, slices[key].stop)):
            overlaps[key] = rows
    if not overlaps:
        return {}
    with (folder / stored.name).reading() as path:
        if _checksum(path) != stored.crc32:
            raise DamagedFile(f"{stored.name} does not match its checksum")
        with open_tensors(path) as tensors:
            for key, rows in overlaps.items():
                file_start, own = stored.rows[key][0], slices[key]
                if key not in tensors:
                    raise DamagedFile(f"{stored.name} lacks {key}")
                values = tensors[key][rows.start - file_start : rows.stop - file_start]
                destination = own.tensor[rows.start - own.start : rows.stop - own.start]
                if values.shape != destination.shape:
                    raise DamagedFile(f"its {key} has another shape than the model's")
                values.copy_to(destination)
    return {key: len(rows) for key, rows in overlaps.items()}


def _read(engine: Engine, folder: Location) -> TrainingState:
    """Fill this rank's tensors from whichever files hold their rows."""
    manifest = records.parse(
        CheckpointManifest, read_versioned(folder / CHECKPOINT_MANIFEST, FORMAT_VERSION), folder / CHECKPOINT_MANIFEST
    )
    slices = _local_slices(engine)
    missing_rows = {key: len(each.tensor) for key, each in slices.items()}
    for stored in manifest.files:
        for key, rows in _read_file(folder, stored, slices).items():
            missing_rows[key] -= rows
    if incomplete := [key for key, rows in missing_rows.items() if rows]:
        raise DamagedFile(f"it lacks {incomplete[0]}")
    if engine.loss_scale:
        engine.loss_scale = manifest.loss_scale or LossScale()
    return manifest.state


@torch.no_grad()
def load(engine: Engine, folder: Location) -> TrainingState | str:
    """Every rank calls this. Returns the checkpoint's state, or else what is wrong with it on any rank."""
    try:
        outcome: TrainingState | str = _read(engine, folder)
    except (FileNotFoundError, DamagedFile, safetensors.SafetensorError) as error:
        outcome = str(error)
    failure = outcome if isinstance(outcome, str) else None
    if failures := [each for each in engine.mesh.all_gather_object(failure) if each]:
        return failures[0]
    broadcast_tied_weights(engine.model, engine.mesh)
    return outcome


def resume(folders: CheckpointFolders, load_step: Callable[[int], TrainingState | str]) -> TrainingState | None:
    """Load the newest checkpoint that is intact on every rank, and return its state. None if there is none yet.

    `load_step` has every rank call `load`.
    """
    steps, damaged = folders.usable_steps(), dict[int, str]()
    for step in steps:
        outcome = load_step(step)
        if isinstance(outcome, TrainingState):
            break
        log.warning("Skipping the damaged checkpoint %s: %s", folders.folder(step), outcome)
        damaged[step] = outcome
    else:
        if steps:
            raise folders.all_damaged()
        return None
    for damaged_step, reason in damaged.items():
        folders.mark_unusable(damaged_step, reason)
    return outcome


class Checkpointer:
    """Decides when to save and when to delete. `save_state` has every rank call `save`.

    Old checkpoints are deleted only once the newest is verified, by a step from its weights that has a finite loss.
    """

    def __init__(
        self,
        config: TrainConfig,
        folders: CheckpointFolders,
        state: TrainingState,
        save_state: Callable[[TrainingState], bool],
    ) -> None:
        self._config, self._folders, self._state, self._save_state = config, folders, state, save_state
        self._saved_step, self._saved_seconds = state.step, state.seconds
        self._newest_is_unverified = False

    @property
    def is_due(self) -> bool:
        every, minutes = self._config.checkpoint_every, self._config.checkpoint_minutes
        is_due_by_steps = every is not None and self._state.step % every == 0
        is_due_by_time = minutes is not None and self._state.seconds - self._saved_seconds >= 60 * minutes
        return is_due_by_steps or is_due_by_time

    def save(self) -> None:
        if self._state.step > self._saved_step and self._save_state(self._state):
            self._saved_step, self._saved_seconds = self._state.step, self._state.seconds
            self._newest_is_unverified = True

    def delete_old(self) -> None:
        """Call this after a step with a finite loss, and when the run ends normally."""
        if self._newest_is_unverified:
            self._folders.keep_newest(self._config.keep_checkpoints)
            self._newest_is_unverified = False

    def reject_unverified(self) -> None:
        """Call this after a divergence, so that the run does not resume from weights that never gave a finite loss."""
        if self._newest_is_unverified:
            self._folders.mark_unusable(self._saved_step, "Its weights gave no finite loss.")
