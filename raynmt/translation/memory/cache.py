"""Keeping a large memory's index on disk, so that it is built once.

The indexes are safetensors files in `raynmt/memories` under `XDG_CACHE_HOME`, which defaults to `~/.cache`. They hold
the memories' text, so only their owner may read them. Deleting one loses nothing.
"""

import contextlib
import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.numpy

from raynmt.storage.atomic import replacing
from raynmt.translation.memory.index import FORMAT_VERSION, Index

log = logging.getLogger(__name__)

SMALLEST_CACHED = 5000  # Units. A smaller index takes under a second to build.
_UNUSED_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class CachedIndex:
    index: Index
    content_hash: str
    """The hash of the files that it was built from."""


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raynmt" / "memories"


def _file(name: str) -> Path:
    return _folder() / f"{name}-{FORMAT_VERSION}.safetensors"


def load(name: str) -> CachedIndex | None:
    """The index that was last saved under this name, unless it is missing or damaged."""
    try:
        with safetensors.safe_open(_file(name), "numpy") as stored:
            names = stored.keys()
            index = Index({each: stored.get_tensor(each) for each in names})
            cached = CachedIndex(index, (stored.metadata() or {})["content_hash"])
    except (OSError, RuntimeError, KeyError, safetensors.SafetensorError):
        return None
    with contextlib.suppress(OSError):
        _file(name).touch()  # This marks it as in use.
    return cached


def save(name: str, cached: CachedIndex) -> None:
    """Replace the index of this name, and delete those that have not been used for a month."""
    try:
        if len(cached.index) < SMALLEST_CACHED:
            _file(name).unlink(missing_ok=True)
        else:
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(_file(name)) as partial:
                safetensors.numpy.save_file(cached.index.arrays, partial, {"content_hash": cached.content_hash})
        for file in _folder().glob("*.safetensors"):
            if time.time() - file.stat().st_mtime > _UNUSED_SECONDS:
                file.unlink(missing_ok=True)
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        if len(cached.index) >= SMALLEST_CACHED:
            log.warning("The memory's index cannot be kept for next time: %s. Set XDG_CACHE_HOME.", error)
