"""The tasks of `prepare`, which `preparation.py` runs in order. Each may run on any node.

From the shuffle on, pairs stand in the order of their hashes. So the first rows are a random sample, and apart from
the scores, which weigh a pair's neighbours, the result does not depend on the order of the files.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.schema import Config
from raynmt.data import folder as corpus_folder
from raynmt.data import inputs, parts, verdicts
from raynmt.data.curriculum.data_selection import grade_pairs
from raynmt.data.folder import PAIRS, VERDICTS, WORK
from raynmt.data.parts import part_file, read_groups
from raynmt.data.preparation import cleaning, holdout, shuffle
from raynmt.data.preparation.inherited import Inherited
from raynmt.data.preparation.reading import Intake
from raynmt.data.preparation.screening import Screening
from raynmt.data.preparation.stage_results import Cleaned, Deduplicated, Encoded, Learnt, VerdictCounts
from raynmt.data.quality.assessment import read_scores
from raynmt.models.ragged import Ragged
from raynmt.storage.location import Location
from raynmt.vocab import learning
from raynmt.vocab.vocabulary import Vocabularies

_PAIR_KEY = ("source_hash", "hash", "corpus")  # Pairs that agree in these are duplicates.


def _good(table: pa.Table) -> pa.Table:
    return table.filter(pc.invert(table["is_bad"]))


@dataclass(frozen=True)
class Stages:
    """`clean` and `judge` have a task for each part of `text/`, and `deduplicate` and `encode` one for each bucket."""

    config: Config
    folder: Location
    inherited: Inherited | None
    text: Intake

    @property
    def work(self) -> Location:
        return self.folder / WORK

    @property
    def buckets(self) -> int:
        return math.ceil(self.text.pairs / parts.PART_PAIRS)

    @property
    def screening(self) -> Screening:
        return Screening(self.config.data, self.folder, self.text)

    @property
    def _is_scored(self) -> bool:
        return self.config.quality.scorer != "none"

    def _scores(self, index: int) -> pa.Table | None:
        return read_scores(self.work / "quality", index) if self._is_scored else None

    @property
    def held_out_corpus(self) -> int:
        return inputs.held_out_corpus(self.config.data)

    def _may_be_held_out(self, table: pa.Table) -> np.ndarray:
        """[rows]. A set of the pairs that the scorer likes could not show what is lost with the others.

        Only `trusted` has a say, since there the user names the domain that the model is for.
        """
        in_corpus = np.asarray(table["corpus"].to_numpy() == self.held_out_corpus)
        return in_corpus & ~table["is_bad"].to_numpy() if self.config.quality.scorer == "trusted" else in_corpus

    def _is_held_out(self, table: pa.Table) -> np.ndarray:
        """[rows]: whether the source is in the set that was held out of the corpus."""
        file = self.work / "held_out.parquet"
        hashes = cleaning.hashes(read_groups(file)["source"].to_pylist() if file.exists() else [])
        return np.isin(table["source_hash"].to_numpy(), hashes)

    def _leaks_held_out_target(self, table: pa.Table) -> np.ndarray:
        """[rows]: whether the pair is a back-translation of one of that set's references."""
        file, back_translated = self.work / "held_out.parquet", inputs.back_translated_corpora(self.config.data)
        if not back_translated or not file.exists():
            return np.zeros(len(table), bool)
        is_reference = pc.is_in(table["target"], read_groups(file)["target"].combine_chunks()).to_numpy()
        return np.asarray(is_reference & np.isin(table["corpus"].to_numpy(), back_translated))

    def _unique_tables(self) -> Iterator[pa.Table]:
        return (read_groups(part_file(self.work / "unique", bucket)) for bucket in range(self.buckets))

    def read_sets(self) -> dict[str, pa.Table]:
        files = {"valid": "held_out.parquet"}
        files |= {stem: f"{stem}.parquet" for stem in inputs.evaluation_sets(self.config.data)}
        return {name: read_groups(self.work / file) for name, file in files.items()}

    def clean(self, index: int) -> Cleaned:
        screened, part, scores = self.screening.screen(index), self.text.parts[index], self._scores(index)
        table, row_filter = screened.table.select(["source", "target", "score"]), screened.row_filter
        sources, targets = table["source"].to_pylist(), table["target"].to_pylist()
        source_hashes = cleaning.hashes(sources)
        columns = {
            "source_hash": source_hashes,
            "hash": cleaning.hashes([f"{source}\n{target}" for source, target in zip(sources, targets, strict=True)]),
            "corpus": np.full(len(table), part.corpus, np.int16),
            "number": part.first_number + np.arange(len(table)),
            "part": np.full(len(table), index, np.int32),
            "quality": np.zeros(len(table), np.float32) if scores is None else scores["score"].to_numpy(),
            "is_bad": np.zeros(len(table), bool) if scores is None else pc.is_valid(scores["cause"]).to_numpy(),
        }
        for name, column in columns.items():
            table = table.append_column(name, pa.array(column))
        buckets = ((source_hashes >> 32) * self.buckets) >> 32  # Ranges of hashes, so that the buckets are in order.
        kept = row_filter.kept
        shuffle.scatter(self.work / "clean", index, table.filter(kept), buckets[kept], self.buckets)
        parts.write_groups(part_file(self.work / "clean", index), pa.table({"verdict": row_filter.verdicts()}))
        return Cleaned(row_filter.dropped, screened.rule_matches)

    def deduplicate(self, bucket: int) -> Deduplicated:
        """Of a repeated pair the first copy stays, or the first good one."""
        table = shuffle.gather(self.work / "clean", len(self.text.parts), bucket)
        table = table.sort_by([(key, "ascending") for key in (*_PAIR_KEY, "is_bad", "score", "number")])
        row_filter = cleaning.RowFilter(len(table))
        if self.config.data.deduplicate and len(table):
            repeats = np.logical_and.reduce([np.diff(table[key].to_numpy()) == 0 for key in _PAIR_KEY])
            row_filter.drop(verdicts.DUPLICATE, np.append(False, repeats))
        table = table.filter(row_filter.kept)
        parts.write_groups(part_file(self.work / "unique", bucket), table)
        candidates = table.filter(self._may_be_held_out(table))
        return Deduplicated(row_filter.dropped, len(_good(candidates)), holdout.count_eligible(candidates))

    def hold_out(self, eligible_pairs: int) -> None:
        candidates = (table.filter(self._may_be_held_out(table)) for table in self._unique_tables())
        chosen = holdout.choose(candidates, eligible_pairs)
        parts.write_groups(self.work / "held_out.parquet", chosen)

    def learn_vocabularies(self, _: int) -> Learnt:
        sources: list[str] = []
        targets: list[str] = []
        for table in map(_good, self._unique_tables()):
            table = table.filter(~self._is_held_out(table)).slice(0, self.config.vocab.sample - len(sources))
            sources += table["source"].to_pylist()
            targets += table["target"].to_pylist()
            if len(sources) == self.config.vocab.sample:
                break
        if not sources:
            return Learnt(None, [], [])
        if self.inherited:
            vocabularies, report = self.inherited.adapt((sources, targets), self._side("source"), self._side("target"))
            return Learnt(self._save(vocabularies), [], report)
        tags = sorted({each.tag for each in inputs.training_corpora(self.config.data) if each.tag})
        vocabularies, warnings = learning.learn(sources, targets, self.config.vocab, tags)
        return Learnt(self._save(vocabularies), warnings, [])

    def _side(self, side: str) -> Iterator[str]:
        """One side of the good training pairs and of the validation sets. The test set must shape nothing."""
        validation_sets = [table for stem, table in self.read_sets().items() if stem != "test"]
        for table in itertools.chain(map(_good, self._unique_tables()), validation_sets):
            yield from table[side].to_pylist()

    def _save(self, vocabularies: Vocabularies) -> list[str]:
        for name in vocabularies.file_names:
            corpus_folder.owned(self.folder).reserve(name)
        return vocabularies.save(self.folder)

    def encode(self, bucket: int, vocabulary_files: list[str]) -> Encoded:
        table = read_groups(part_file(self.work / "unique", bucket))
        vocabularies = Vocabularies.load(self.folder, vocabulary_files)
        source = vocabularies.source.encode(table["source"].to_pylist())
        target = vocabularies.target.encode(table["target"].to_pylist())
        corpus_ids, corpora = table["corpus"].to_numpy(), inputs.training_corpora(self.config.data)
        is_bad, held_out = table["is_bad"].to_numpy(), self._is_held_out(table)

        row_filter = cleaning.RowFilter(len(table))
        too_long = np.maximum(source.lengths, target.lengths) > self.config.data.max_length
        row_filter.drop("source_in_valid", held_out & ~self._may_be_held_out(table))
        row_filter.drop("source_in_valid", self._leaks_held_out_target(table))
        row_filter.drop("too_long", too_long & ~held_out)
        hash_sums = [int(table[key].to_numpy()[row_filter.kept].sum()) for key in ("source_hash", "hash")]
        dropped = Counter(row_filter.dropped)
        row_filter.drop(verdicts.HELD_OUT, held_out)
        rows = np.flatnonzero(row_filter.kept)

        grades = np.full(len(table), verdicts.NO_GRADE, np.uint8)
        if self._is_scored:  # A bucket is a random sample, so percentiles in it are those of the corpus.
            grades[rows] = grade_pairs(table["quality"].to_numpy()[rows], is_bad[rows], corpus_ids[rows])
        verdicts.send_back(self.work / "encode", bucket, table, row_filter.verdicts(), grades, len(self.text.parts))

        tags = np.array([vocabularies.source.tag_id(each.tag) if each.tag else -1 for each in corpora])[corpus_ids]
        tagged = tags >= 0
        source = Ragged(np.insert(source.values, source.starts[tagged], tags[tagged]), source.lengths + tagged)
        encoded = table.select(["hash", "corpus", "number", "score"]).take(rows)
        encoded = encoded.append_column("source", parts.to_column(source.take(rows)))
        encoded = encoded.append_column("target", parts.to_column(target.take(rows)))
        if self._is_scored:
            encoded = encoded.append_column("grade", pa.array(grades[rows]))
        parts.write_groups(part_file(self.folder / PAIRS, bucket), encoded)

        good_rows, bad_rows = rows[~is_bad[rows]], rows[is_bad[rows]]
        return Encoded(
            dropped=dropped,
            hash_sums=[*hash_sums, int(table["hash"].to_numpy()[bad_rows].sum())],
            pairs=np.bincount(corpus_ids[rows], minlength=len(corpora)).tolist(),
            bad_pairs=np.bincount(corpus_ids[bad_rows], minlength=len(corpora)).tolist(),
            target_tokens=int((target.lengths[rows] + 1).sum()),
            bad_target_tokens=int((target.lengths[bad_rows] + 1).sum()),
            token_counts=np.bincount(source.take(good_rows).values, minlength=len(vocabularies.source)).tolist(),
        )

    def judge(self, index: int) -> VerdictCounts:
        """Write down what became of each pair of this part."""
        screened = read_groups(part_file(self.work / "clean", index))["verdict"]
        returned = shuffle.gather(self.work / "encode", self.buckets, index)
        table = verdicts.assemble(self.text.parts[index], screened, returned, self._scores(index))
        parts.write_groups(part_file(self.folder / VERDICTS, index), table)
        return VerdictCounts(verdicts.count(table["verdict"]))
