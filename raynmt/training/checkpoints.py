"""Checkpoints that any layout can resume. Each seat writes one file, and a manifest, written last, commits them."""

import logging
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from raynmt.errors import InputError, TrainingError
from raynmt.parallel import sharing
from raynmt.storage import Location, read_versioned
from raynmt.training.engine import Engine
from raynmt.training.run_folder import MANIFEST, committed, step_of

log = logging.getLogger(__name__)
FORMAT_VERSION = 1


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            crc = zlib.crc32(block, crc)
    return crc


def save(engine: Engine, root: Location, state: dict[str, Any], keep: int) -> None:
    """Every rank calls this, with the leader's `state`. Replicas are alike, so only the first writes."""
    mesh, folder = engine.mesh, root / f"step-{state['step']:09}"
    tensors = {f"{slot}/{name}": x for slot, named in engine.state().items() for name, x in named.items()}
    entry, failure = None, None
    try:
        if mesh.replica == 0 and tensors:
            name = f"seat-{mesh.rank_in_replica}.safetensors"
            with (folder / name).writing() as path:
                safetensors.torch.save_file({key: x.cpu().contiguous() for key, x in tensors.items()}, path)
                firsts = {key: engine.model.row_offset(key.partition("/")[2]) for key in tensors}
                rows = {key: [first, first + len(tensors[key])] for key, first in firsts.items()}
                entry = {"name": name, "crc32": _checksum(path), "rows": rows}
    except (OSError, safetensors.SafetensorError) as error:
        failure = error
    results = mesh.all_gather_object((entry, failure and str(failure)))
    for _, message in results:
        if message:
            raise TrainingError(f"Could not write the checkpoint {folder}: {message}. Make room, and run this again.")
    if mesh.is_leader:
        files = [entry for entry, _ in results if entry]
        (folder / MANIFEST).write_json({"format_version": FORMAT_VERSION, "state": state, "files": files})
        kept = [other for other in committed(root) if step_of(other) <= state["step"]][:keep]
        for other in root.children():
            if other not in kept and other.name.startswith("step-"):
                other.delete()


def _load(engine: Engine, folder: Location, manifest: dict[str, Any]) -> None:
    """Fill this actor's tensors from whichever files hold their rows."""
    wanted = {f"{slot}/{name}": (x, name) for slot, named in engine.state().items() for name, x in named.items()}
    missing = {key: len(tensor) for key, (tensor, _) in wanted.items()}
    for entry in manifest["files"]:
        overlaps = []
        for key in wanted.keys() & entry["rows"].keys():
            (tensor, name), (start, stop) = wanted[key], entry["rows"][key]
            first = engine.model.row_offset(name)
            low, high = max(start, first), min(stop, first + len(tensor))
            if low < high:
                overlaps.append((key, tensor[low - first : high - first], slice(low - start, high - start)))
        if not overlaps:
            continue
        with (folder / entry["name"]).reading() as path:
            if _checksum(path) != entry["crc32"]:
                raise ValueError(f"{entry['name']} does not match its checksum")
            with safetensors.safe_open(path, "pt") as file:
                for key, place, rows in overlaps:
                    place.copy_(file.get_slice(key)[rows])
                    missing[key] -= len(place)
    if lacking := [key for key, rows in missing.items() if rows]:
        raise ValueError(f"it lacks {lacking[0]}")


@torch.no_grad()
def resume(engine: Engine, root: Location) -> dict[str, Any] | None:
    """Load the newest checkpoint that is whole on every rank, and return its state. None if there is none yet."""
    mesh = engine.mesh
    candidates = mesh.broadcast_object(committed(root) if mesh.is_leader else None, timeout="long")
    for folder in candidates:
        failure = None
        try:
            manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
            _load(engine, folder, manifest)
        except (FileNotFoundError, ValueError) as error:
            failure = str(error)
        except InputError as error:
            if not isinstance(error.__cause__, ValueError):
                raise
            failure = "its manifest does not parse"
        if not (failures := [each for each in mesh.all_gather_object(failure) if each]):
            sharing.broadcast_tied_weights(engine.model, mesh)
            return dict(manifest["state"])
        if mesh.is_leader:
            log.warning("Skipping the damaged checkpoint %s: %s.", folder, failures[0])
    if candidates:
        raise InputError(f"Every checkpoint in {root} is damaged. Restore one, or delete that folder to start again.")
    return None
