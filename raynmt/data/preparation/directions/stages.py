"""The tasks of `prepare` that differ under `data.directions`. Each corpus id is here the index of a bitext."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.directions import Direction
from raynmt.data import inputs, parts, verdicts
from raynmt.data.corpus import BACKWARD_COLUMNS
from raynmt.data.folder import WORK
from raynmt.data.hashing import text_hashes
from raynmt.data.parts import SIDES, part_file, read_groups
from raynmt.data.preparation.directions import holdout
from raynmt.data.preparation.directions.reading import IN_TEST, IN_VALID, NO_ROW, set_table
from raynmt.data.preparation.directions.sampling import roles_of_sides, sample_text
from raynmt.data.preparation.filters import PairFilters
from raynmt.data.preparation.stages import DeduplicateResult, Stages, good_pairs
from raynmt.data.threads import map_in_threads
from raynmt.data.verdicts import RowFilter
from raynmt.models.ragged import Ragged
from raynmt.vocab.vocabulary import Vocabularies

_HELD_OUT, _HELD_ROWS = "held_out.parquet", "held_rows.parquet"


class _BitextFilters(PairFilters):
    def _drop_overlaps(self, corpus: int, original: pa.Table, rewritten: pa.Table, row_filter: RowFilter) -> None:
        """Reading has marked the pairs whose row has a sentence of a set. Rules may have turned others into one."""
        in_set = original["in_set"].to_numpy()
        row_filter.drop(verdicts.SOURCE_IN_TEST, in_set == IN_TEST)
        row_filter.drop(verdicts.SOURCE_IN_VALID, in_set == IN_VALID)
        for stem in inputs.evaluation_sets(self.data) if self.data.rules else ():
            evaluation_set = read_groups(self.folder / WORK / f"{stem}.parquet", columns=list(SIDES))
            sentences = pa.concat_arrays([side.combine_chunks() for side in evaluation_set.columns])
            for side in SIDES:
                is_in_set = pc.is_in(rewritten[side], sentences).to_numpy()
                row_filter.drop(verdicts.SOURCE_IN_TEST if stem == "test" else verdicts.SOURCE_IN_VALID, is_in_set)


@dataclass(frozen=True)
class BitextStages(Stages):
    @property
    def corpora(self) -> list[inputs.TrainingCorpus]:
        return inputs.corpora_of_bitexts(self.config.data, self.text.bitexts)

    @property
    def filters(self) -> PairFilters:
        return _BitextFilters(self.config.data, self.corpora, self.folder, self.text.parts, self.text.length_ratios)

    def _more_columns(self, table: pa.Table) -> dict[str, np.ndarray]:
        return {"target_hash": text_hashes(table["target"].to_pylist()), "row": table["row"].to_numpy()}

    def _may_be_held_out(self, table: pa.Table) -> np.ndarray:
        is_trusted = ~table["is_bad"].to_numpy() | (self.config.quality.scorer != "trusted")
        return np.asarray(is_trusted & holdout.is_short_enough(table))

    def _count_candidates(self, table: pa.Table, dropped: dict[str, int]) -> DeduplicateResult:
        good, eligible = (
            np.bincount(each["corpus"].to_numpy(), minlength=len(self.text.bitexts)).tolist()
            for each in (good_pairs(table), table.filter(self._may_be_held_out(table)))
        )
        return DeduplicateResult(dropped, sum(good), sum(eligible), good, eligible)

    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays [bitexts], from the finished `deduplicate`: the good pairs, and those that may be held out."""
        files = (parts.result_file(self.work / "unique", bucket) for bucket in range(self.buckets))
        results = [file.read_record(DeduplicateResult) for file in files]
        good, eligible = np.sum([(each.good_by_corpus, each.eligible_by_corpus) for each in results], axis=0)
        return good, eligible

    def _validating_bitexts(self, eligible: np.ndarray) -> dict[Direction, tuple[int, bool]]:
        """For each direction, the bitext that its validation pairs come from, and whether that is read backwards.

        It is the first that has a pair to spare. An authentic one is preferred, and then one with the default tag.
        """
        corpora, chosen = self.corpora, dict[Direction, tuple[int, bool]]()
        drawbacks = [(bool(each.synthetic), each.tag != self.config.data.tag) for each in corpora]
        for index in sorted(np.flatnonzero(eligible > 1).tolist(), key=drawbacks.__getitem__):
            for is_backward, direction in self.text.bitexts[index].directions.items():
                chosen.setdefault(direction, (index, is_backward))
        return chosen

    def hold_out(self, buckets: Sequence[DeduplicateResult]) -> list[inputs.TrainingCorpus]:
        eligible = self._counts()[1]
        validating = sorted({index for index, _ in self._validating_bitexts(eligible).values()})
        if not validating:
            return []

        def candidates() -> Iterator[pa.Table]:
            return (table.filter(self._may_be_held_out(table)) for table in self._deduplicated_buckets())

        chosen = holdout.choose(candidates, self.text.bitexts, eligible * np.isin(range(len(eligible)), validating))
        hashes, rows = holdout.sentence_hashes(chosen), []
        for bucket in range(self.buckets):
            table = read_groups(part_file(self.work / "unique", bucket), columns=["row", *holdout.HASHES])
            rows.append(table["row"].to_numpy()[holdout.count_sides_among(table, hashes) > 0])
        parts.write_groups(self.work / _HELD_ROWS, pa.table({"row": np.setdiff1d(np.concatenate(rows), NO_ROW)}))
        parts.write_groups(self.work / _HELD_OUT, chosen)
        corpora = self.corpora
        return [corpora[index] for index in validating]

    def _is_held_out(self, table: pa.Table) -> np.ndarray:
        if self.config.data.valid is not None:
            return np.zeros(len(table), bool)
        held = read_groups(self.work / _HELD_OUT, columns=["hash", "corpus"])
        keys, own_keys = (
            each["hash"].to_numpy() + each["corpus"].to_numpy().astype(np.uint64) for each in (held, table)
        )
        return np.isin(own_keys, keys)

    def _leaks(self, table: pa.Table, is_held_out: np.ndarray) -> np.ndarray:
        """A held-out sentence must not be on either side of a pair, nor in a third language of the pair's row."""
        if self.config.data.valid is not None:
            return np.zeros(len(table), bool)
        hashes = holdout.sentence_hashes(read_groups(self.work / _HELD_OUT, columns=holdout.HASHES))
        is_in_held_row = np.isin(table["row"].to_numpy(), read_groups(self.work / _HELD_ROWS)["row"].to_numpy())
        return np.asarray(((holdout.count_sides_among(table, hashes) > 0) | is_in_held_row) & ~is_held_out)

    def read_sets(self) -> dict[str, pa.Table]:
        """The tables also have the columns `tag` and `direction`, which is an index into `text.directions`."""
        stems = inputs.evaluation_sets(self.config.data)
        given = {stem: read_groups(self.work / f"{stem}.parquet") for stem in stems}
        return given if "valid" in given else {"valid": self._held_out_set()} | given

    def _held_out_set(self) -> pa.Table:
        held, corpora = read_groups(self.work / _HELD_OUT), self.corpora
        by_bitext: dict[int, list[tuple[str, str]]] = {}
        for index, source, target in zip(held["corpus"].to_pylist(), *parts.sentences_of(held), strict=True):
            by_bitext.setdefault(index, []).append((source, target))
        validating, pairs, tags = self._validating_bitexts(self._counts()[1]), [], []
        for direction in self.text.directions:
            index, is_backward = validating.get(direction, (None, False))
            own = [] if index is None else by_bitext[index]
            pairs.append([(target, source) for source, target in own] if is_backward else own)
            tags.append(None if index is None else corpora[index].tag)
        return set_table(pairs, tags)

    def _training_pairs(self) -> Iterator[pa.Table]:
        for table in map(good_pairs, self._deduplicated_buckets()):
            is_held_out = self._is_held_out(table)
            yield table.filter(~is_held_out & ~self._leaks(table, is_held_out))

    def _sample(self) -> tuple[list[str], list[str]]:
        return sample_text(self._training_pairs(), self.text.bitexts, self._counts()[0], self.config.vocab)

    def _training_side(self, side: str) -> Iterator[str]:
        plays = roles_of_sides(self.text.bitexts)[SIDES.index(side)]
        for table in map(good_pairs, self._deduplicated_buckets()):
            for index, stored_side in enumerate(SIDES):
                yield from table[stored_side].filter(plays[table["corpus"].to_numpy(), index]).to_pylist()

    def _encode_sides(self, table: pa.Table, vocabularies: Vocabularies) -> dict[str, Ragged]:
        """If a text's ids depend on its role, a pair that is read backwards is also encoded that way round."""
        ids = super()._encode_sides(table, vocabularies)
        if vocabularies.source is vocabularies.target:
            return ids
        is_backward = np.array([each.backward for each in self.text.bitexts])[table["corpus"].to_numpy()]

        def encode(role: int) -> Ragged:
            vocabulary = (vocabularies.source, vocabularies.target)[role]
            encoded = vocabulary.encode(table[SIDES[1 - role]].filter(is_backward).to_pylist())
            lengths = np.zeros(len(table), np.int64)
            lengths[is_backward] = encoded.lengths
            return dataclasses.replace(encoded, lengths=lengths)

        return ids | dict(zip(BACKWARD_COLUMNS, map_in_threads(encode, range(2)), strict=True))

    def _with_tags(self, source: Ragged, corpus_ids: np.ndarray, vocabularies: Vocabularies) -> Ragged:
        """The ids stay plain, since either side may be the source. `PreparedCorpus.turned` adds the tags."""
        return source

    def _count_tokens(
        self, ids: dict[str, Ragged], rows: np.ndarray, corpus_ids: np.ndarray, vocabulary: int
    ) -> tuple[list[int], list[int]]:
        bitexts, counts, target_tokens = self.text.bitexts, np.zeros(vocabulary, np.int64), []
        backward = BACKWARD_COLUMNS if BACKWARD_COLUMNS[0] in ids else SIDES[::-1]
        for is_used, (source, target) in zip(roles_of_sides(bitexts)[0].T, (SIDES, backward), strict=True):
            used = rows[is_used[corpus_ids[rows]]]
            counts += np.bincount(ids[source].take(used).values, minlength=vocabulary)
            target_tokens += np.bincount(corpus_ids[used], ids[target].lengths[used] + 1, len(bitexts)).tolist()
        return counts.tolist(), [int(tokens) for tokens in target_tokens]
