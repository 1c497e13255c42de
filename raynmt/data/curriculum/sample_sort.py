"""Sorting the prepared pairs into quantile shards by one difficulty measure, on any number of nodes."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data import folder as corpus_folder
from raynmt.data import parts, shuffle
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.curriculum import word_vectors
from raynmt.data.curriculum.data_selection import MAX_GOOD_PERCENTILE, MAX_PERCENTILE, PERCENTILE_COLUMN
from raynmt.data.curriculum.difficulty import rank_correlation, token_costs
from raynmt.data.folder import PERCENTILE_COUNTS
from raynmt.data.hashing import FIBONACCI_MULTIPLIER
from raynmt.data.manifest import RankingIndex
from raynmt.data.parts import Mapper, part_file, run_stage
from raynmt.data.threads import map_in_threads
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.ownership import delete_matching

SORT_KEY = np.dtype([("difficulty", np.float64), ("tie", np.uint64)])  # Pairs are sorted by this.
# A window draws whole row groups, so small groups mix better, and large ones read faster.
GROUPS_PER_SHARD = 32
MIN_GROUP_ROWS = 32
MAX_GROUP_ROWS = 256
MIN_SHARDS = 100  # So that competence moves in steps of 1%.
_EXAMPLES = 3


@dataclass(frozen=True)
class DifficultySample:
    """What is estimated from a sample before the pairs are sorted.

    `bounds` has the sort key at which each shard but the first starts. `index` still lacks the shards' sizes.
    """

    bounds: list[tuple[float, int]]
    index: RankingIndex


@dataclass(frozen=True)
class ShardCounts:
    """A number of rows, or of row groups, for each shard that a task wrote to."""

    counts: list[int]


def _is_good(table: pa.Table) -> np.ndarray:
    """[pairs]: whether a pair was judged good. In a corpus without scores, all pairs are."""
    if PERCENTILE_COLUMN not in table.column_names:
        return np.ones(len(table), bool)
    return np.asarray(table[PERCENTILE_COLUMN].to_numpy() <= MAX_GOOD_PERCENTILE)


@dataclass(frozen=True)
class SampleSort:
    """A distributed sample sort. Its three stages are `sample`, `scatter` and `gather`, and `build` runs them."""

    corpus: PreparedCorpus
    measure: str

    @property
    def folder(self) -> Location:
        return self.corpus.ranking_folder(self.measure)

    @property
    def work(self) -> Location:
        return self.folder / "work"

    def _first_pairs(self, pairs: int, only_good: bool = False) -> pa.Table:
        """The parts are sorted by hash, so these are a random sample."""
        tables: list[pa.Table] = []
        while len(tables) < self.corpus.manifest.parts and sum(map(len, tables)) < pairs:
            table = self.corpus.turned(self.corpus.read_part(len(tables)))
            tables.append(table.filter(_is_good(table)) if only_good else table)
        return pa.concat_tables(tables).slice(0, pairs)

    def _difficulties(self, table: pa.Table) -> np.ndarray:
        """[pairs]. A measure is a name such as `norm`, or `norm-reversed` for the hardest first."""
        name, _, reverse = self.measure.partition("-")
        if name == "scores":
            difficulty = table["score"].to_numpy()
        elif name == "random":
            # The hash itself orders each shard, so scramble it.
            difficulty = (table["hash"].to_numpy() * FIBONACCI_MULTIPLIER).astype(np.float64)
        else:
            source = parts.from_column(table["source"])
            costs = token_costs(name, self.corpus.token_values("counts"), self.corpus.token_values("norms"))
            difficulty = source.sums(costs[source.values])
        return -difficulty if reverse else difficulty

    @staticmethod
    def _keys(table: pa.Table, difficulties: np.ndarray) -> np.ndarray:
        """[pairs] of `SORT_KEY`. The hash breaks ties, with its bytes swapped since the plain hash orders a shard."""
        keys = np.empty(len(table), SORT_KEY)
        keys["difficulty"] = difficulties
        keys["tie"] = table["hash"].to_numpy().byteswap()
        return keys

    def _learn_norms(self) -> None:
        sample_size = records.parse(int, self.corpus.manifest.settings.get("vocab.sample"), self.corpus.folder)
        sentences = parts.from_column(self._first_pairs(sample_size, only_good=True)["source"])
        norms = word_vectors.learn_norms(sentences, len(self.corpus.vocabularies.source))
        parts.write_groups(corpus_folder.owned(self.corpus.folder).reserve("norms.parquet"), pa.table({"norms": norms}))

    def _sample_with_keys(self) -> tuple[pa.Table, np.ndarray]:
        """This first learns the word vectors, if they are needed."""
        if self.measure.startswith("norm") and self.corpus.token_values("norms") is None:
            self._learn_norms()
        sample = self._first_pairs(parts.PART_PAIRS)
        return sample, self._keys(sample, self._difficulties(sample))

    def sample(self, _: int) -> DifficultySample:
        """Estimate the shards' bounds and the measure's statistics."""
        sample, keys = self._sample_with_keys()
        order = np.lexsort((keys["tie"], keys["difficulty"]))

        # A shard must fit in one task's memory.
        shards = MIN_SHARDS * math.ceil(self.corpus.manifest.train_pairs / (MIN_SHARDS * parts.PART_PAIRS))
        shards = min(shards, len(sample))
        bounds = np.unique(keys[order[np.arange(1, shards) * len(order) // shards]])
        easiest_key = keys[order[0]]  # A bound there would leave the first shard empty.
        return DifficultySample(bounds[bounds != easiest_key].tolist(), self._describe(sample, keys, order))

    def _describe(self, sample: pa.Table, keys: np.ndarray, order: np.ndarray) -> RankingIndex:
        """The measure's statistics, from a `sample` whose rows are in this `order` by difficulty."""
        source, vocabulary = parts.from_column(sample["source"]), self.corpus.vocabularies.source
        counts, norms = self.corpus.token_values("counts"), self.corpus.token_values("norms")
        norm_vs_frequency = None
        if self.measure.startswith("norm") and counts is not None and norms is not None:
            norm_vs_frequency = rank_correlation(norms[counts > 0], counts[counts > 0])
        good_order = order[_is_good(sample)[order]]
        return RankingIndex(
            rows=[],
            groups=[],
            easiest=[vocabulary.decode(ids) for ids in source.take(good_order[:_EXAMPLES]).tolist()],
            hardest=[vocabulary.decode(ids) for ids in source.take(good_order[-_EXAMPLES:]).tolist()],
            difficulty_vs_length=rank_correlation(keys["difficulty"], source.lengths),
            norm_vs_frequency=norm_vs_frequency,
        )

    def scatter(self, part: int, bounds: np.ndarray) -> ShardCounts:
        """Send each pair of this part to its shard."""
        table = self.corpus.read_part(part)
        difficulties = self._difficulties(table)
        shards = np.searchsorted(bounds, self._keys(table, difficulties), side="right")
        table = table.drop_columns("score").append_column("difficulty", pa.array(difficulties))
        shuffle.scatter(self.work / "scatter", part, table, shards, len(bounds) + 1)
        return ShardCounts(np.bincount(shards, minlength=len(bounds) + 1).tolist())

    def gather(self, task: int, rows: np.ndarray) -> ShardCounts:
        """Write this task's shards, and count their row groups. `rows` [shards] has each shard's size."""
        shards = np.array_split(np.arange(len(rows)), self.corpus.manifest.parts)[task].tolist()
        written = map_in_threads(functools.partial(self._write_shard, rows=rows), shards)
        if self.corpus.manifest.quality:
            counts = np.concatenate([np.zeros(0, np.int64), *(percentiles for _, percentiles in written)])
            parts.write_groups(part_file(self.work / "gather", task), pa.table({"pairs": counts}))
        return ShardCounts([groups for groups, _ in written])

    def _write_shard(self, shard: int, rows: np.ndarray) -> tuple[int, np.ndarray]:
        """Return the number of its row groups, and `_count_percentiles` if the corpus has scores."""
        table = shuffle.gather(self.work / "scatter", self.corpus.manifest.parts, shard)
        table = table.sort_by([("hash", "ascending"), ("corpus", "ascending")])
        keys = self._keys(table, table["difficulty"].to_numpy())
        ranks_in_shard = np.argsort(np.lexsort((keys["tie"], keys["difficulty"])))
        ranks = rows[:shard].sum() + ranks_in_shard + 1
        table = table.drop_columns(["hash", "difficulty"]).append_column("cdf", pa.array(ranks / rows.sum()))
        group_rows = np.clip(len(table) // GROUPS_PER_SHARD, MIN_GROUP_ROWS, MAX_GROUP_ROWS)
        groups = math.ceil(len(table) / group_rows)
        bounds = np.arange(groups + 1) * len(table) // groups
        parts.write_groups(part_file(self.folder, shard), table, bounds.tolist())
        return groups, self._count_percentiles(table) if self.corpus.manifest.quality else np.zeros(0, np.int64)

    def _count_percentiles(self, shard: pa.Table) -> np.ndarray:
        """[corpora * (MAX_PERCENTILE + 1)]. From these, the stream knows how many pairs a cutoff selects."""
        cells = shard["corpus"].to_numpy().astype(np.int64) * (MAX_PERCENTILE + 1) + shard[PERCENTILE_COLUMN].to_numpy()
        return np.bincount(cells, minlength=len(self.corpus.manifest.corpora) * (MAX_PERCENTILE + 1))

    def _delete_work(self) -> None:
        delete_matching(self.work, corpus_folder.WORK_FILES)

    def build(self, mapper: Mapper) -> None:
        earlier = parts.result_file(self.work / "survey", 0)
        if earlier.exists() and "index" not in earlier.read_json():
            self._delete_work()  # The first release began this ranking, and recorded its progress differently.
        tasks = self.corpus.manifest.parts
        (sample,) = run_stage(mapper, self.sample, DifficultySample, 1, self.work / "survey")
        scatter = functools.partial(self.scatter, bounds=np.array(sample.bounds, SORT_KEY))
        scattered = run_stage(mapper, scatter, ShardCounts, tasks, self.work / "scatter")
        rows = np.sum([part.counts for part in scattered], axis=0)
        gathered = run_stage(
            mapper, functools.partial(self.gather, rows=rows), ShardCounts, tasks, self.work / "gather"
        )
        groups = [count for result in gathered for count in result.counts]
        if self.corpus.manifest.quality:
            counts = [parts.read_groups(part_file(self.work / "gather", task)) for task in range(tasks)]
            parts.write_groups(self.folder / PERCENTILE_COUNTS, pa.concat_tables(counts))
        index = dataclasses.replace(sample.index, rows=rows.tolist(), groups=groups)
        (self.folder / "index.json").write_json(records.to_json(index))
        self._delete_work()
