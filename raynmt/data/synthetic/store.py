"""The translations of one synthetic corpus, in shards that are each written atomically. See `docs/formats.md`.

Their folder is named by the hash of their text, models and settings. So they are never used for different input, and
the same input finds them again, in a resumed command or in another trial of a sweep.
"""

import itertools
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from raynmt.config.directions import Direction
from raynmt.config.synthetic_keys import SyntheticCorpus
from raynmt.data.parts import count_rows, part_file, read_groups, sentences_of, split_into_parts, write_groups
from raynmt.data.synthetic import inputs
from raynmt.errors import DamagedFile, InputError
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.ownership import delete_matching
from raynmt.storage.records import JsonObject

progress_log = logging.getLogger("raynmt.progress")
SHARD_LINES = 1000  # An interruption loses at most this much of each actor's work.
_SHARD_CHARACTERS = 2**22
_NAME_DIGITS = 16


@dataclass(frozen=True)
class TranslationShards:
    """`contents.json`: the number of lines in each of the `shards`. `corpus`, from the config, is informative."""

    shards: list[int]
    corpus: JsonObject


@dataclass(frozen=True)
class TranslationProgress:
    """`translated` and `total` count lines, including those of earlier attempts."""

    translated: int
    total: int
    lines_per_second: float

    @property
    def done(self) -> float:
        return self.translated / self.total

    @property
    def seconds_left(self) -> float:
        return (self.total - self.translated) / self.lines_per_second


class ProgressMeter:
    """Shows a translation's progress. `translated` counts only the lines since its start."""

    def __init__(self, already_done: int, total: int) -> None:
        self._already_done, self._total, self._began = already_done, total, time.perf_counter()
        self.translated = 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def add(self, lines: int) -> None:
        self.translated += lines
        progress = TranslationProgress(
            self._already_done + self.translated, self._total, self.translated / self.seconds
        )
        progress_log.debug("%d of %d lines", progress.translated, progress.total, extra={"progress": progress})


@dataclass(frozen=True)
class Translations:
    """This record can be sent to an actor on any node, which then reads a shard's text and writes its pairs.

    `direction` has the languages that the models are asked for, and is None where they translate in their default one.
    """

    corpus: SyntheticCorpus
    encoding: str
    origin: inputs.SyntheticOrigin
    store: Location
    direction: Direction | None = None

    @classmethod
    def of(cls, corpus: SyntheticCorpus, encoding: str, store: Location, direction: Direction | None = None) -> Self:
        """This reads all the input, and writes nothing."""
        return cls(corpus, encoding, inputs.SyntheticOrigin.of(corpus, encoding), store, direction)

    @property
    def folder(self) -> Location:
        digest = inputs.hash_text([self.origin.digest, self.direction.name]) if self.direction else self.origin.digest
        return self.store / digest[:_NAME_DIGITS]

    @property
    def contents_file(self) -> Location:
        return self.folder / "contents.json"

    @property
    def _waiting(self) -> Location:
        return self.folder / "waiting"

    def shard_sizes(self) -> list[int]:
        return self.contents_file.read_record(TranslationShards).shards

    def _is_shard_complete(self, index: int, lines: int) -> bool:
        try:
            return count_rows(part_file(self.folder, index)) == lines
        except DamagedFile:
            return False

    def is_complete(self) -> bool:
        return self.contents_file.exists() and all(
            itertools.starmap(self._is_shard_complete, enumerate(self.shard_sizes()))
        )

    def stage(self) -> list[int]:
        """Copy the text of the shards that are missing or damaged to where actors can read it. Return their indices."""
        sizes, pending = [], []

        def staged_lines() -> Iterator[str]:
            text = inputs.read_text(self.corpus, self.encoding)
            for index, lines in enumerate(split_into_parts(text, len, SHARD_LINES, _SHARD_CHARACTERS)):
                sizes.append(len(lines))
                if not self._is_shard_complete(index, len(lines)):
                    write_groups(part_file(self._waiting, index), pa.table({"line": lines}))
                    pending.append(index)
                yield from lines

        self.check_text(staged_lines())
        self.contents_file.write_json(
            records.to_json(TranslationShards(sizes, self.corpus.model_dump(exclude_defaults=True)))
        )
        return pending

    def check_text(self, lines: Iterator[str]) -> None:
        if inputs.hash_text(lines) != self.origin.text:
            raise InputError(f"{self.corpus.text} changed while this command ran. Run it again.")

    def check_models(self) -> None:
        inputs.check_models_unchanged(self.corpus.models, self.origin.models)

    def read_waiting(self, index: int) -> list[str]:
        return list(read_groups(part_file(self._waiting, index))["line"].to_pylist())

    def write_shard(self, index: int, lines: list[str], translations: list[str]) -> None:
        sides = [lines, translations] if self.corpus.given_side == "source" else [translations, lines]
        write_groups(part_file(self.folder, index), pa.table(sides, ["source", "target"]))

    def tidy(self) -> None:
        """Delete the copy of the text, and what a killed command left half written."""
        delete_matching(self.folder, r"waiting/\d+\.parquet")

    def pairs(self) -> Iterator[tuple[str, str]]:
        for index in range(len(self.shard_sizes())):
            try:
                table = read_groups(part_file(self.folder, index))
            except DamagedFile as error:
                raise DamagedFile(f"{error} Or delete it, and its lines are translated again.") from error
            yield from zip(*sentences_of(table), strict=True)
