"""The prepared corpus: the folder that `prepare` writes and training reads. See `docs/formats.md`."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raynmt.corpus import parts
from raynmt.corpus.vocabulary import Vocabularies
from raynmt.curriculum.batching import Pairs
from raynmt.curriculum.windows import Shards
from raynmt.errors import InputError
from raynmt.storage import Location, read_versioned

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class PreparedCorpus:
    folder: Location
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: Location) -> PreparedCorpus:
        if not (folder / MANIFEST).exists():
            raise InputError(f"{folder} holds no {MANIFEST}. Run `raynmt prepare CONFIG --out {folder}` first.")
        manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
        if "pairs_kept" not in manifest:
            raise InputError(f"{folder} is not a prepared corpus. Name the folder that `raynmt prepare` wrote.")
        return cls(folder, manifest)

    @cached_property
    def vocabularies(self) -> Vocabularies:
        return Vocabularies.load(self.folder, self.manifest["vocabularies"])

    @property
    def identity(self) -> str:
        """A hash of all that training depends on: the text that was read, the settings and the vocabularies."""
        made_of = [self.manifest["content"], self.manifest["settings"], self.vocabularies.digest]
        return hashlib.sha256(json.dumps(made_of, sort_keys=True).encode()).hexdigest()

    @property
    def weights(self) -> np.ndarray:
        return np.array([corpus["weight"] for corpus in self.manifest["corpora"]])

    @property
    def epoch_pairs(self) -> float:
        return float(sum(corpus["weight"] * corpus["pairs"] for corpus in self.manifest["corpora"]))

    def read_part(self, part: int) -> pa.Table:
        """One of the `manifest["parts"]` files of training pairs, unranked."""
        return parts.read_groups(parts.part_file(self.folder / "pairs", part))

    def text(self, name: str) -> tuple[list[str], list[str]] | None:
        """The sources and references of `valid` or `test`."""
        file = self.folder / f"{name}.parquet"
        if not file.exists():
            return None
        table = parts.read_groups(file)
        return table["source"].to_pylist(), table["target"].to_pylist()

    def token_values(self, name: str) -> np.ndarray | None:
        """[source vocabulary]: each token's `counts` in the corpus, or the `norms` of its vector, once learnt."""
        file = self.folder / f"{name}.parquet"
        return parts.read_groups(file)[name].to_numpy() if file.exists() else None

    def ranking_folder(self, measure: str) -> Location:
        return self.folder / "ranked" / measure

    def has_ranking(self, measure: str) -> bool:
        return (self.ranking_folder(measure) / "index.json").exists()

    def shards(self, measure: str) -> Shards:
        index = (self.ranking_folder(measure) / "index.json").read_json()
        return Shards(tuple(index["rows"]), tuple(index["groups"]))


def read_window(folder: Location, groups: Sequence[tuple[int, Sequence[int]]]) -> pa.Table:
    """Read these row groups of these shards of a ranking, in the order given."""
    with ThreadPoolExecutor(folder.parallel_reads) as pool:
        tables = pool.map(lambda wanted: parts.read_groups(parts.part_file(folder, wanted[0]), wanted[1]), groups)
        return pa.concat_tables(tables).combine_chunks()


def to_pairs(table: pa.Table) -> Pairs:
    source, target = parts.from_column(table["source"]), parts.from_column(table["target"])
    return Pairs(source, target, table["cdf"].to_numpy(), table["corpus"].to_numpy())
