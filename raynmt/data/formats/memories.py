"""Reads a user's translation memory, which may be in any format that a corpus may be in."""

import hashlib
import json
from collections.abc import Sequence

from pyarrow import fs

from raynmt.config.schema import HubCorpus
from raynmt.data import paths
from raynmt.data.formats import notes
from raynmt.data.formats.corpus_file import DatedPair, Pair
from raynmt.data.formats.options import Argument, Flag, ReadOptions, parse_named_corpus
from raynmt.data.formats.reading import read_stored_pairs
from raynmt.errors import InputError, is_command_line
from raynmt.storage.archives import split_archive
from raynmt.storage.location import Location, PathLike, hash_file


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class MemoryFiles:
    """The corpus that a user has named as a memory. The languages select its columns."""

    def __init__(self, given: PathLike | Sequence[PathLike], source_lang: str | None, target_lang: str | None) -> None:
        self._corpus = paths.with_absolute_paths(parse_named_corpus(given, "The memory"))
        origin = Flag("--memory") if is_command_line() else Argument("memory", takes_text=True)
        self._options = ReadOptions(origin, source_lang, target_lang, check_text=True, as_stored=True)
        self.name = _hash([repr(self._corpus), source_lang, target_lang])
        """Identifies this way of reading these paths, whatever they hold."""

    def paths(self) -> list[str]:
        """The paths or globs that the memory is read from. A dataset on the Hub has none."""
        return [] if isinstance(self._corpus, HubCorpus) else paths.named_by(self._corpus)

    def _files(self) -> list[Location]:
        """Empty unless the memory is in files that can be read twice, which a pipe or a dataset cannot."""
        named = [path for path in self.paths() if not paths.is_builtin(path)]
        files = [split_archive(file)[0] for path in named for file in paths.expand(path)]
        return files if all(file.info().type == fs.FileType.File for file in files) else []

    def stamps(self) -> object:
        """A value that changes when the files do, and takes no reading. It is None while they are missing."""
        try:
            return [(file.path, (info := file.info()).size, info.mtime_ns) for file in self._files()]
        except (InputError, OSError):
            return None

    def content_hash(self) -> str | None:
        files = self._files()
        return _hash([(file.path, hash_file(file)) for file in files]) if files else None

    def read(self) -> list[Pair]:
        """The units as they are stored, from the oldest to the newest.

        A unit without a date is as new as the newest before it, so a correction that is appended needs no date.
        """
        pairs, dates, newest = [], [], ""
        with notes.summarized():
            for pair in read_stored_pairs(self._corpus, self._options):
                if pair[0].strip() and pair[1].strip():
                    pairs.append(pair)
                    dates.append(pair.date if isinstance(pair, DatedPair) else newest)
                    newest = max(newest, dates[-1])
        if not pairs:
            name = " and ".join(paths.named_by(self._corpus))
            raise InputError(f"The memory {name} has no unit with both a source and a translation. Give another.")
        return [pairs[row] for row in sorted(range(len(pairs)), key=dates.__getitem__)]
