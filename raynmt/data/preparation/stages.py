"""The tasks of `prepare`, which `pipeline` runs in order, and their results. Each task may run on any node.

`clean` shuffles the pairs into *buckets* by the hash of the source, and from then on they are sorted by that hash. So
the first rows are a random sample. Only the quality scores, which consider a pair's neighbours, depend on the order of
the user's files.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raynmt.config.schema import Config
from raynmt.data import folder as corpus_folder
from raynmt.data import inputs, parts, shuffle, verdicts
from raynmt.data.corpus import with_tags
from raynmt.data.curriculum.data_selection import NO_PERCENTILE, PERCENTILE_COLUMN, quality_percentiles
from raynmt.data.folder import PAIRS, VERDICTS, WORK
from raynmt.data.hashing import pair_hashes, text_hashes
from raynmt.data.parts import part_file, read_groups
from raynmt.data.preparation import holdout
from raynmt.data.preparation.filters import PairFilters
from raynmt.data.preparation.inherited import InheritedVocabularies
from raynmt.data.preparation.reading import InputText
from raynmt.data.quality.assessment import read_scores
from raynmt.data.threads import map_in_threads
from raynmt.data.verdicts import RowFilter
from raynmt.models.ragged import Ragged
from raynmt.storage.location import Location
from raynmt.vocab import learning
from raynmt.vocab.vocabulary import Vocabularies

_PAIR_KEY = ("source_hash", "hash", "corpus")  # Pairs that agree in these columns are duplicates.


@dataclass(frozen=True)
class CleanResult:
    dropped: dict[str, int]
    rule_matches: dict[str, int]


@dataclass(frozen=True)
class DeduplicateResult:
    """In the corpus that a validation set is held out of, `pairs` are good and `eligible_pairs` may be held out."""

    dropped: dict[str, int]
    pairs: int
    eligible_pairs: int
    good_by_corpus: list[int] = field(default_factory=list)
    eligible_by_corpus: list[int] = field(default_factory=list)
    """Under `data.directions` every corpus counts, and these two have each one's numbers."""


@dataclass(frozen=True)
class VocabularyResult:
    """`files` is None if there was no text to learn from. `report` says how inherited vocabularies cover the text."""

    files: list[str] | None
    warnings: list[str]
    report: list[str]


@dataclass(frozen=True)
class EncodeResult:
    dropped: dict[str, int]
    hash_sums: list[int]
    """The sums of the hashes of the kept sources, of the kept pairs, and of the bad ones among those."""
    pairs: list[int]
    """[corpora], as is `bad_pairs`."""
    bad_pairs: list[int]
    target_tokens: int
    bad_target_tokens: int
    token_counts: list[int]
    """[source vocabulary]: each token's count in the good pairs."""
    bitext_tokens: list[int] = field(default_factory=list)
    """[2 * corpora], under `data.directions`: the target tokens of each one's good pairs forwards, then backwards."""

    def __add__(self, other: "EncodeResult") -> "EncodeResult":
        def add(first: list[int], second: list[int]) -> list[int]:
            return [(a + b) % 2**64 for a, b in zip(first, second, strict=True)]

        return EncodeResult(
            Counter(self.dropped) + Counter(other.dropped),
            add(self.hash_sums, other.hash_sums),
            add(self.pairs, other.pairs),
            add(self.bad_pairs, other.bad_pairs),
            self.target_tokens + other.target_tokens,
            self.bad_target_tokens + other.bad_target_tokens,
            add(self.token_counts, other.token_counts),
            add(self.bitext_tokens, other.bitext_tokens),
        )


@dataclass(frozen=True)
class VerdictCounts:
    """How many pairs of a part have each verdict."""

    verdicts: dict[str, int]


def good_pairs(table: pa.Table) -> pa.Table:
    return table.filter(pc.invert(table["is_bad"]))


@dataclass(frozen=True)
class Stages:
    """`clean` and `write_verdicts` run for each part of `text/`, and `deduplicate` and `encode` for each bucket."""

    config: Config
    folder: Location
    inherited: InheritedVocabularies | None
    text: InputText

    @property
    def work(self) -> Location:
        return self.folder / WORK

    @property
    def buckets(self) -> int:
        return math.ceil(self.text.pairs / parts.PART_PAIRS)

    @property
    def corpora(self) -> list[inputs.TrainingCorpus]:
        return inputs.training_corpora(self.config.data)

    @property
    def filters(self) -> PairFilters:
        return PairFilters(self.config.data, self.corpora, self.folder, self.text.parts, self.text.length_ratios)

    @property
    def _is_scored(self) -> bool:
        return self.config.quality.scorer != "none"

    def _scores(self, part: int) -> pa.Table | None:
        return read_scores(self.work / "quality", part) if self._is_scored else None

    def _may_be_held_out(self, table: pa.Table) -> np.ndarray:
        """[rows]. Bad pairs may be held out too, or validation could not show what is lost by leaving them out.

        The exception is the `trusted` scorer, with which the user names the domain that the model is for.
        """
        in_corpus = np.asarray(table["corpus"].to_numpy() == inputs.held_out_corpus(self.config.data))
        return in_corpus & ~table["is_bad"].to_numpy() if self.config.quality.scorer == "trusted" else in_corpus

    def _is_held_out(self, table: pa.Table) -> np.ndarray:
        """[rows]: whether the source is in the held-out validation set."""
        file = self.work / "held_out.parquet"
        hashes = text_hashes(read_groups(file)["source"].to_pylist() if file.exists() else [])
        return np.isin(table["source_hash"].to_numpy(), hashes)

    def _leaks_held_out_target(self, table: pa.Table) -> np.ndarray:
        """[rows]: whether the pair is a back-translation of a reference of the held-out validation set."""
        file, back_translated = self.work / "held_out.parquet", inputs.back_translated_corpora(self.config.data)
        if not back_translated or not file.exists():
            return np.zeros(len(table), bool)
        is_reference = pc.is_in(table["target"], read_groups(file)["target"].combine_chunks()).to_numpy()
        return np.asarray(is_reference & np.isin(table["corpus"].to_numpy(), back_translated))

    def _leaks(self, table: pa.Table, is_held_out: np.ndarray) -> np.ndarray:
        """[rows]: whether the pair would give a held-out one away, and is not itself held out."""
        return np.asarray((is_held_out & ~self._may_be_held_out(table)) | self._leaks_held_out_target(table))

    def _more_columns(self, table: pa.Table) -> dict[str, np.ndarray]:
        """What a subclass's later stages need of a part of `text/`."""
        return {}

    def _deduplicated_buckets(self) -> Iterator[pa.Table]:
        return (read_groups(part_file(self.work / "unique", bucket)) for bucket in range(self.buckets))

    def read_sets(self) -> dict[str, pa.Table]:
        """The validation and test sets, by stem."""
        files = {"valid": "held_out.parquet"}
        files |= {stem: f"{stem}.parquet" for stem in inputs.evaluation_sets(self.config.data)}
        return {name: read_groups(self.work / file) for name, file in files.items()}

    def clean(self, part: int) -> CleanResult:
        """Filter one part, and send each pair that passes to its bucket."""
        filtered, origin, scores = self.filters.apply(part), self.text.parts[part], self._scores(part)
        table, row_filter = filtered.table.select(["source", "target", "score"]), filtered.row_filter
        source_hashes = text_hashes(table["source"].to_pylist())
        columns = {
            "source_hash": source_hashes,
            "hash": pair_hashes(table),
            "corpus": np.full(len(table), origin.corpus, np.int16),
            "number": origin.first_number + np.arange(len(table)),
            "part": np.full(len(table), part, np.int32),
            "quality": np.zeros(len(table), np.float32) if scores is None else scores["score"].to_numpy(),
            "is_bad": np.zeros(len(table), bool) if scores is None else pc.is_valid(scores["cause"]).to_numpy(),
        }
        for name, column in (columns | self._more_columns(filtered.table)).items():
            table = table.append_column(name, pa.array(column))
        buckets = ((source_hashes >> 32) * self.buckets) >> 32  # Ranges of hashes, so that the buckets are in order.
        kept = row_filter.kept
        shuffle.scatter(self.work / "clean", part, table.filter(kept), buckets[kept], self.buckets)
        parts.write_groups(part_file(self.work / "clean", part), pa.table({"verdict": row_filter.verdicts()}))
        return CleanResult(row_filter.dropped, filtered.rule_matches)

    def deduplicate(self, bucket: int) -> DeduplicateResult:
        """Sort one bucket, and keep the first copy of each repeated pair. A good copy is preferred to a bad one."""
        table = shuffle.gather(self.work / "clean", len(self.text.parts), bucket)
        table = table.sort_by([(key, "ascending") for key in (*_PAIR_KEY, "is_bad", "score", "number")])
        row_filter = RowFilter(len(table))
        if self.config.data.deduplicate and len(table):
            repeats = np.logical_and.reduce([np.diff(table[key].to_numpy()) == 0 for key in _PAIR_KEY])
            row_filter.drop(verdicts.DUPLICATE, np.append(False, repeats))
        table = table.filter(row_filter.kept)
        parts.write_groups(part_file(self.work / "unique", bucket), table)
        return self._count_candidates(table, row_filter.dropped)

    def _count_candidates(self, table: pa.Table, dropped: dict[str, int]) -> DeduplicateResult:
        candidates = table.filter(self._may_be_held_out(table))
        return DeduplicateResult(dropped, len(good_pairs(candidates)), holdout.count_eligible(candidates))

    def hold_out(self, buckets: Sequence[DeduplicateResult]) -> list[inputs.TrainingCorpus]:
        """Choose the validation set. Return the corpora that it comes from, which are none if no pair is eligible."""
        if not (eligible_pairs := sum(bucket.eligible_pairs for bucket in buckets)):
            return []
        candidates = (table.filter(self._may_be_held_out(table)) for table in self._deduplicated_buckets())
        chosen = holdout.choose(candidates, eligible_pairs)
        parts.write_groups(self.work / "held_out.parquet", chosen)
        return [self.corpora[inputs.held_out_corpus(self.config.data)]]

    def _sample(self) -> tuple[list[str], list[str]]:
        """The sources and the targets of `vocab.sample` good training pairs."""
        sources: list[str] = []
        targets: list[str] = []
        for table in map(good_pairs, self._deduplicated_buckets()):
            table = table.filter(~self._is_held_out(table)).slice(0, self.config.vocab.sample - len(sources))
            sources += table["source"].to_pylist()
            targets += table["target"].to_pylist()
            if len(sources) == self.config.vocab.sample:
                break
        return sources, targets

    def learn_vocabularies(self, _: int) -> VocabularyResult:
        """Learn the vocabularies from a sample of the good training pairs, or adapt the inherited ones."""
        (sources, targets), directions = self._sample(), self.text.directions
        if not sources:
            return VocabularyResult(None, [], [])
        if self.inherited:
            all_sources, all_targets = self._side("source"), self._side("target")
            vocabularies, report = self.inherited.adapt((sources, targets), all_sources, all_targets, directions)
            return VocabularyResult(self._save(vocabularies), [], report)
        tags = sorted({each.tag for each in self.corpora if each.tag})
        languages = sorted({str(each.target_lang) for each in directions})
        vocabularies, warnings = learning.learn(sources, targets, self.config.vocab, tags, languages)
        return VocabularyResult(self._save(vocabularies), warnings, [])

    def _side(self, side: str) -> Iterator[str]:
        """One side of the good training pairs and of the validation sets. The test set must not affect the model."""
        yield from self._training_side(side)
        for stem, table in self.read_sets().items():
            if stem != "test":
                yield from table[side].to_pylist()

    def _training_side(self, side: str) -> Iterator[str]:
        for table in map(good_pairs, self._deduplicated_buckets()):
            yield from table[side].to_pylist()

    def _save(self, vocabularies: Vocabularies) -> list[str]:
        for name in vocabularies.file_names:
            corpus_folder.owned(self.folder).reserve(name)
        return vocabularies.save(self.folder)

    def _encode_sides(self, table: pa.Table, vocabularies: Vocabularies) -> dict[str, Ragged]:
        """The ids of each row, by the column of `pairs/` that stores them."""
        ids = map_in_threads(lambda side: getattr(vocabularies, side).encode(table[side].to_pylist()), parts.SIDES)
        return dict(zip(parts.SIDES, ids, strict=True))

    def _with_tags(self, source: Ragged, corpus_ids: np.ndarray, vocabularies: Vocabularies) -> Ragged:
        return with_tags(source, corpus_ids, [each.tag for each in self.corpora], vocabularies.source)

    def _count_tokens(
        self, ids: dict[str, Ragged], rows: np.ndarray, corpus_ids: np.ndarray, vocabulary: int
    ) -> tuple[list[int], list[int]]:
        """`EncodeResult`'s `token_counts` and `bitext_tokens`, for these rows."""
        return np.bincount(ids["source"].take(rows).values, minlength=vocabulary).tolist(), []

    def encode(self, bucket: int, vocabulary_files: list[str]) -> EncodeResult:
        """Tokenize one bucket, drop the pairs that are too long or held out, and write its file of `pairs/`."""
        table = read_groups(part_file(self.work / "unique", bucket))
        vocabularies = Vocabularies.load(self.folder, vocabulary_files)
        ids, corpus_ids, corpora = self._encode_sides(table, vocabularies), table["corpus"].to_numpy(), self.corpora
        is_bad, held_out = table["is_bad"].to_numpy(), self._is_held_out(table)

        row_filter = RowFilter(len(table))
        too_long = np.max([side.lengths for side in ids.values()], axis=0) > self.config.data.max_length
        row_filter.drop(verdicts.SOURCE_IN_VALID, self._leaks(table, held_out))
        row_filter.drop(verdicts.TOO_LONG, too_long & ~held_out)
        # The held-out pairs are part of the corpus: they are in its fingerprint, and do not count as dropped.
        hash_sums = [int(table[key].to_numpy()[row_filter.kept].sum()) for key in ("source_hash", "hash")]
        dropped = Counter(row_filter.dropped)
        row_filter.drop(verdicts.HELD_OUT, held_out)
        rows = np.flatnonzero(row_filter.kept)

        percentiles = np.full(len(table), NO_PERCENTILE, np.uint8)
        if self._is_scored:  # A bucket is a random sample, so its percentiles are those of the whole corpus.
            percentiles[rows] = quality_percentiles(table["quality"].to_numpy()[rows], is_bad[rows], corpus_ids[rows])
        text_parts = len(self.text.parts)
        verdicts.send_back(self.work / "encode", bucket, table, row_filter.verdicts(), percentiles, text_parts)

        ids["source"] = self._with_tags(ids["source"], corpus_ids, vocabularies)
        encoded = table.select(["hash", "corpus", "number", "score"]).take(rows)
        for name, side in ids.items():
            encoded = encoded.append_column(name, parts.to_column(side.take(rows)))
        if self._is_scored:
            encoded = encoded.append_column(PERCENTILE_COLUMN, pa.array(percentiles[rows]))
        parts.write_groups(part_file(self.folder / PAIRS, bucket), encoded)

        good_rows, bad_rows = rows[~is_bad[rows]], rows[is_bad[rows]]
        token_counts, bitext_tokens = self._count_tokens(ids, good_rows, corpus_ids, len(vocabularies.source))
        return EncodeResult(
            dropped=dropped,
            hash_sums=[*hash_sums, int(table["hash"].to_numpy()[bad_rows].sum())],
            pairs=np.bincount(corpus_ids[rows], minlength=len(corpora)).tolist(),
            bad_pairs=np.bincount(corpus_ids[bad_rows], minlength=len(corpora)).tolist(),
            target_tokens=int((ids["target"].lengths[rows] + 1).sum()),
            bad_target_tokens=int((ids["target"].lengths[bad_rows] + 1).sum()),
            token_counts=token_counts,
            bitext_tokens=bitext_tokens,
        )

    def write_verdicts(self, part: int) -> VerdictCounts:
        """Write one part's file of `verdicts/`, from what the earlier stages decided about its pairs."""
        filtered = read_groups(part_file(self.work / "clean", part))["verdict"]
        returned = shuffle.gather(self.work / "encode", self.buckets, part)
        table = verdicts.assemble(self.text.parts[part], filtered, returned, self._scores(part))
        parts.write_groups(part_file(self.folder / VERDICTS, part), table)
        return VerdictCounts(verdicts.count(table["verdict"]))
