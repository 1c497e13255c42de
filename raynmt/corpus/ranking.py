"""A copy of the prepared pairs in the order of one difficulty measure: quantile shards, each in random order."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raynmt.corpus import parts, shuffle, word_vectors
from raynmt.corpus.parts import Mapper, part_file, run_stage
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.curriculum.difficulty import rank_correlation, token_costs
from raynmt.errors import InputError
from raynmt.locking import locked
from raynmt.storage import Location

log = logging.getLogger(__name__)
_KEY = np.dtype([("difficulty", np.float64), ("tie", np.uint64)])
_GROUP_ROWS = (32, 256)
_EXAMPLES = 3


@dataclass(frozen=True)
class _Ranking:
    corpus: PreparedCorpus
    measure: str

    @property
    def folder(self) -> Location:
        return self.corpus.ranking_folder(self.measure)

    @property
    def work(self) -> Location:
        return self.folder / "work"

    def _sample(self, pairs: int) -> pa.Table:
        """The first pairs, which the order of hashes makes a random sample."""
        tables: list[pa.Table] = []
        while len(tables) < self.corpus.manifest["parts"] and sum(map(len, tables)) < pairs:
            tables.append(self.corpus.read_part(len(tables)))
        return pa.concat_tables(tables).slice(0, pairs)

    def _difficulties(self, table: pa.Table) -> np.ndarray:
        name, _, reverse = self.measure.partition("-")
        if name == "scores":
            difficulty = table["score"].to_numpy()
        elif name == "random":
            # The hash itself orders each shard, so scramble it.
            difficulty = (table["hash"].to_numpy() * np.uint64(0x9E3779B97F4A7C15)).astype(np.float64)
        else:
            source = parts.from_column(table["source"])
            costs = token_costs(name, self.corpus.token_values("counts"), self.corpus.token_values("norms"))
            difficulty = source.sums(costs[source.values])
        return -difficulty if reverse else difficulty

    @staticmethod
    def _keys(table: pa.Table, difficulties: np.ndarray) -> np.ndarray:
        keys = np.empty(len(table), _KEY)
        keys["difficulty"], keys["tie"] = difficulties, table["hash"].to_numpy().byteswap()
        return keys

    def survey(self, _: int) -> dict[str, Any]:
        """From a sample: the word vectors if they are needed, the shards' bounds, and what the measure is like."""
        manifest, vocabulary = self.corpus.manifest, self.corpus.vocabularies.source
        if self.measure.startswith("norm") and self.corpus.token_values("norms") is None:
            sentences = parts.from_column(self._sample(manifest["settings"]["vocab.sample"])["source"])
            norms = word_vectors.learn_norms(sentences, len(vocabulary))
            parts.write_groups(self.corpus.folder / "norms.parquet", pa.table({"norms": norms}))
        sample = self._sample(parts.PART_PAIRS)
        keys = self._keys(sample, self._difficulties(sample))
        order = np.lexsort((keys["tie"], keys["difficulty"]))
        shards = min(len(sample), 100 * math.ceil(manifest["train_pairs"] / (100 * parts.PART_PAIRS)))
        source = parts.from_column(sample["source"])
        report = {
            "difficulty_vs_length": rank_correlation(keys["difficulty"], source.lengths),
            "easiest": [vocabulary.decode(ids) for ids in source.take(order[:_EXAMPLES]).tolist()],
            "hardest": [vocabulary.decode(ids) for ids in source.take(order[-_EXAMPLES:]).tolist()],
        }
        counts, learnt = self.corpus.token_values("counts"), self.corpus.token_values("norms")
        if self.measure.startswith("norm") and counts is not None and learnt is not None:
            report["norm_vs_frequency"] = rank_correlation(learnt[counts > 0], counts[counts > 0])
        bounds = np.unique(keys[order[np.arange(1, shards) * len(order) // shards]])
        return {"bounds": bounds[bounds != keys[order[0]]].tolist(), "report": report}

    def _bounds(self) -> np.ndarray:
        return np.array([tuple(key) for key in (self.work / "survey" / "00000.json").read_json()["bounds"]], _KEY)

    def scatter(self, part: int) -> list[int]:
        table, bounds = self.corpus.read_part(part), self._bounds()
        difficulties = self._difficulties(table)
        shards = np.searchsorted(bounds, self._keys(table, difficulties), side="right")
        table = table.drop_columns("score").append_column("difficulty", pa.array(difficulties))
        shuffle.scatter(self.work / "scatter", part, table, shards, len(bounds) + 1)
        return list(np.bincount(shards, minlength=len(bounds) + 1).tolist())

    def gather(self, shards: list[int], rows: np.ndarray) -> list[int]:
        """Write these shards, given every shard's rows. Returns how many row groups each has."""
        groups = []
        for shard in shards:
            table = shuffle.gather(self.work / "scatter", self.corpus.manifest["parts"], shard)
            table = table.sort_by([("hash", "ascending"), ("corpus", "ascending")])
            keys = self._keys(table, table["difficulty"].to_numpy())
            ranks = np.argsort(np.lexsort((keys["tie"], keys["difficulty"]))) + rows[:shard].sum() + 1
            table = table.select(["source", "target", "corpus"]).append_column("cdf", pa.array(ranks / rows.sum()))
            groups.append(math.ceil(len(table) / np.clip(len(table) // 32, *_GROUP_ROWS)))
            bounds = np.arange(groups[-1] + 1) * len(table) // groups[-1]
            parts.write_groups(part_file(self.folder, shard), table, bounds.tolist())
        return groups

    def build(self, mapper: Mapper) -> None:
        count = self.corpus.manifest["parts"]
        (survey,) = run_stage(mapper, self.survey, 1, self.work / "survey")
        rows = np.sum(list(run_stage(mapper, self.scatter, count, self.work / "scatter")), axis=0)
        shares = [share.tolist() for share in np.array_split(np.arange(len(rows)), count)]
        written = run_stage(mapper, lambda task: self.gather(shares[task], rows), count, self.work / "gather")
        groups = [each for share in written for each in share]
        (self.folder / "index.json").write_json({"rows": rows.tolist(), "groups": groups, **survey["report"]})
        self.work.delete()


def check_measure(measure: str, has_scores: bool) -> None:
    if measure.startswith("scores") and not has_scores:
        raise InputError(
            "curriculum.difficulty=scores needs a score for every pair. Set data.scores, and no data.extra."
        )


def rank(corpus: PreparedCorpus, measure: str, mapper: Mapper) -> dict[str, Any]:
    """Make the ranking if the corpus lacks it. Returns its index, which also describes the measure."""
    check_measure(measure, corpus.manifest["has_scores"])
    index = corpus.ranking_folder(measure) / "index.json"
    if not index.exists():
        with locked(index.parent.parent, wait=True):
            if not index.exists():
                log.info("Ranking %s pairs by %s", f"{corpus.manifest['train_pairs']:,}", measure)
                _Ranking(corpus, measure).build(mapper)
    return dict(index.read_json())
