"""The parts of a large translation, kept on disk until its output is complete.

A part's file is named by the hash of its lines, its place in the text, the models and the settings. So a command finds
what an earlier one finished, and never reuses a part that was made from other input.
"""

import contextlib
import hashlib
import io
import itertools
import json
import os
import pickle
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from raynmt.data.synthetic.inputs import check_models_unchanged, hash_models
from raynmt.errors import DamagedFile, InputError
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.locking import LOCK_FILE, locked
from raynmt.storage.ownership import LOG_FILE, delete_matching
from raynmt.translation.output import Output, TranslationRequest

PART_LINES = 2000
_NAME_DIGITS = 16
_WAITING, _FINISHED = r"\d+\.in", r"[0-9a-f]{64}\.out"


def _hash(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


@dataclass(frozen=True)
class PartSettings:
    """Everything that a part's translation depends on, apart from its lines. `digest` is the hash of it all."""

    models: list[str]
    model_hashes: list[list[str]]
    precision: str
    request: TranslationRequest
    digest: str

    @classmethod
    def of(cls, models: list[str], device: str, precision: str, request: TranslationRequest) -> "PartSettings":
        """`request` holds its glossary's terms. Its pickled form is hashed, so that no option is overlooked."""
        pickler = pickle.Pickler(pickled := io.BytesIO())
        pickler.fast = True  # Otherwise the bytes would depend on which equal strings are one object.
        pickler.dump(request)
        model_hashes = hash_models(models)
        digest = _hash(model_hashes, device, precision, hashlib.sha256(pickled.getvalue()).hexdigest())
        return cls(models, model_hashes, precision, request, digest)


@dataclass(frozen=True)
class Part:
    """`name` is that of the file with its translation."""

    index: int
    lines: int
    name: str
    is_finished: bool


@dataclass(frozen=True)
class _PartInput:
    lines: list[str]


@dataclass(frozen=True)
class PartStore:
    """The folder of the parts. It is plain data, so an actor on any node can read a part and write its output."""

    folder: Location
    settings: PartSettings

    @classmethod
    def in_workspace(cls, workspace: Location, purpose: object, settings: PartSettings) -> "PartStore":
        """`purpose` is any JSON value that stays the same when the command is run again. Users do not share parts."""
        user = os.getuid() if workspace.is_local and hasattr(os, "getuid") else None
        return cls(workspace / f"raynmt-{_hash(purpose, user)[:_NAME_DIGITS]}.parts", settings)

    def waiting_file(self, index: int) -> Location:
        return self.folder / f"{index}.in"

    def name_of(self, index: int, lines: list[str]) -> str:
        return f"{_hash(self.settings.digest, index * PART_LINES, lines)}.out"

    def _is_intact(self, name: str) -> bool:
        try:
            (self.folder / name).read_record(Output)
        except DamagedFile:
            return False
        return True

    def stage(self, text: Iterable[str]) -> list[Part]:
        """Cut the text into parts, and copy those that are not finished to where the actors find them."""
        parts: list[Part] = []
        remaining, stored = iter(text), {file.name for file in self.folder.children()}
        while lines := list(itertools.islice(remaining, PART_LINES)):
            name = self.name_of(index := len(parts), lines)
            parts.append(part := Part(index, len(lines), name, name in stored and self._is_intact(name)))
            if not part.is_finished:
                self.waiting_file(index).write_json(records.to_json(_PartInput(lines)))
        return parts

    def read_waiting(self, index: int) -> list[str]:
        return self.waiting_file(index).read_record(_PartInput).lines

    def read_finished(self, part: Part) -> Output:
        return (self.folder / part.name).read_record(Output)

    def has_finished_parts(self) -> bool:
        return any(file.name.endswith(".out") for file in self.folder.children())

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder, and delete it after the block. If the block fails, the finished parts are kept."""
        keeps_parts = True
        try:
            with locked(self.folder, wait=True):
                _keep_private(self.folder)
                try:
                    yield
                    keeps_parts = False
                finally:
                    keeps_parts = keeps_parts and self.has_finished_parts()
                    delete_matching(self.folder, _WAITING if keeps_parts else f"{_WAITING}|{_FINISHED}|{LOG_FILE}")
        finally:
            if not keeps_parts:
                (self.folder / LOCK_FILE).delete()
                self.folder.delete_empty_folders()


def _keep_private(folder: Location) -> None:
    """In a place such as /tmp, where every user may write, the text is for this user alone."""
    if not (folder.is_local and os.stat(folder.parent.path).st_mode & stat.S_ISVTX):
        return
    status = os.lstat(folder.path)
    if status.st_uid != os.getuid() or stat.S_ISLNK(status.st_mode):
        raise InputError(f"{folder} is in the way: it is a link, or another user's. Work in a folder of your own.")
    os.chmod(folder.path, stat.S_IRWXU)


@dataclass(frozen=True)
class PartDone:
    lines: int


class PartTranslator:
    """The models, loaded once for many parts."""

    def __init__(self, store: PartStore, device: str) -> None:
        self._store, settings = store, store.settings
        self._translator = settings.request.load(settings.models, device, settings.precision)
        check_models_unchanged(settings.models, settings.model_hashes)

    def translate(self, index: int) -> PartDone:
        lines = self._store.read_waiting(index)
        output = self._store.settings.request.run(self._translator, lines, index * PART_LINES)
        (self._store.folder / self._store.name_of(index, lines)).write_json(records.to_json(output))
        return PartDone(len(lines))
