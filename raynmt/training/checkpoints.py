"""Checkpoints that any layout can resume.

Each rank writes one file, and a manifest, written last, commits them. The first replica writes the weights, and every
replica its share of the optimizer's state.
"""

import logging
import zlib
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from raynmt.engine.loss_scale import LossScale
from raynmt.engine.step import Engine
from raynmt.engine.tied_weights import broadcast_tied_weights
from raynmt.errors import DamagedFile, TrainingError
from raynmt.models.tensor_files import open_tensors, write_tensors
from raynmt.storage import records
from raynmt.storage.location import Location, read_versioned
from raynmt.training.checkpoint_folders import MANIFEST, CheckpointFolders
from raynmt.training.state import TrainingState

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
    """Those that no earlier replica holds too."""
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
        folders.delete(state.step)  # An earlier try may have left half of one, or one that was set aside.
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
        (folder / MANIFEST).write_json(records.to_json(manifest))
    return True


def _read_file(folder: Location, stored: CheckpointFile, slices: dict[str, _Slice]) -> dict[str, int]:
    """Copy the rows that this file has of these slices. Returns how many each slice got."""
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
    manifest = records.parse(CheckpointManifest, read_versioned(folder / MANIFEST, FORMAT_VERSION), folder / MANIFEST)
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
