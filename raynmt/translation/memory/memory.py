"""The user's translation memory: reading it, and reading it again when its files change."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from raynmt.config.languages import is_language
from raynmt.errors import InputError
from raynmt.storage.location import PathLike
from raynmt.translation.memory import cache
from raynmt.translation.memory.index import Index

if TYPE_CHECKING:
    from raynmt.data.formats.memories import MemoryFiles

log = logging.getLogger(__name__)

Languages = tuple[str | None, str | None]
"""The source's and the target's language. None is unknown."""


class Memory:
    """A translation memory, ready for lookups. Get one from `Translator.read_memory`. Threads may share it.

    It follows its files, so a unit that is added to them counts from the next call on. A copy that is sent to another
    process does not: it keeps the units that it had then.
    """

    def __init__(
        self, index: Index, languages: Languages, files: MemoryFiles | None = None, stamps: object = None
    ) -> None:
        """`stamps` are those that the `files` had before they were read."""
        self.languages = languages
        self._index, self._files, self._stamps = index, files, stamps
        self._lock = threading.Lock()

    def __len__(self) -> int:
        """The number of units, of which no two have the same source."""
        return len(self._index)

    def __reduce__(self) -> tuple[type[Memory], tuple[Index, Languages]]:
        return Memory, (self._index, self.languages)

    def snapshot(self) -> Memory:
        """The memory as it is now, which will not follow its files."""
        return Memory(self.current_index(), self.languages)

    def current_index(self) -> Index:
        """The index of what the files hold now. While they cannot be read, as in mid-export, the last one serves."""
        if self._files is None:
            return self._index
        with self._lock:
            if (stamps := self._files.stamps()) != self._stamps:
                self._stamps = stamps
                try:
                    index = _read_index(self._files, self._index)
                except (InputError, OSError) as error:
                    log.warning("The memory has changed and cannot be read, so its earlier units are used. %s", error)
                else:
                    if self._files.stamps() == stamps:  # Otherwise its last unit may have been half written.
                        self._index = index
            return self._index


MemoryLike = Memory | Mapping[str, str] | PathLike | Sequence[PathLike]


def _read_index(files: MemoryFiles, earlier: Index | None = None) -> Index:
    stamps, content_hash = files.stamps(), files.content_hash()
    cached = cache.load(files.name) if content_hash and earlier is None else None
    if cached and cached.content_hash == content_hash:
        return cached.index
    pairs = files.read()
    if len(pairs) >= cache.SMALLEST_CACHED:
        log.info("Indexing the memory's %s units", f"{len(pairs):,}")
    index = Index.build(pairs, cached.index if cached else earlier)
    if content_hash and files.stamps() == stamps:
        cache.save(files.name, cache.CachedIndex(index, content_hash))
    return index


def _is_text(side: object) -> bool:
    return isinstance(side, str) and side.encode(errors="replace").decode() == side  # No lone surrogate survives that.


def _check_languages(memory: Memory, languages: Languages) -> None:
    for read_for, wanted in zip(memory.languages, languages, strict=True):
        if read_for and wanted and not is_language(read_for, wanted) and not is_language(wanted, read_for):
            raise InputError(
                f"This memory was read for {read_for}, and is now used for {wanted}. Read one for each direction."
            )


def as_memory(given: MemoryLike, source_lang: str | None, target_lang: str | None) -> Memory:
    """A mapping holds the units themselves. Anything else names a corpus, whose columns the languages select."""
    languages = source_lang, target_lang
    if isinstance(given, Memory):
        _check_languages(given, languages)
        return given
    if isinstance(given, Mapping):
        if not all(_is_text(side) and side.strip() for pair in given.items() for side in pair):
            raise InputError('A memory maps text to text, as in {"Save": "Enregistrer"}, and neither side is blank.')
        return Memory(Index.build(given.items()), languages)
    # The readers take a while to import, and most translations need none.
    from raynmt.data.formats.memories import MemoryFiles

    files = MemoryFiles(given, source_lang, target_lang)
    stamps = files.stamps()
    return Memory(_read_index(files), languages, files, stamps)


def memory_files(given: MemoryLike | None) -> list[str]:
    """The files that a memory is read from, which no output may replace."""
    if given is None or isinstance(given, Mapping):
        return []
    if isinstance(given, Memory):
        return given._files.paths() if given._files else []
    from raynmt.data.formats.memories import MemoryFiles

    return MemoryFiles(given, None, None).paths()
