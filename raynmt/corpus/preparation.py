"""From files to encoded pairs: clean, shuffle by the source's hash, remove duplicates, learn the vocabulary, encode.

From the shuffle on, pairs stand in the order of their hashes. So the result does not depend on the order of the files,
and the first rows are a random sample.
"""

import hashlib
import itertools
import json
import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt import records
from raynmt.config.schema import Config
from raynmt.corpus import cleaning, holdout, intake, parts, reuse, shuffle, vocabulary_learning
from raynmt.corpus import folder as corpus_folder
from raynmt.corpus.folder import MANIFEST, PAIRS, TEXT, WORK
from raynmt.corpus.inherited import Inherited
from raynmt.corpus.intake import Intake
from raynmt.corpus.manifest import FORMAT_VERSION, CorpusSize, Manifest, named_set
from raynmt.corpus.parts import Mapper, part_file, read_groups, run_stage
from raynmt.corpus.prepared import PreparedCorpus, check_set_lengths
from raynmt.corpus.vocabulary import Vocabularies
from raynmt.errors import DamagedFile, InputError
from raynmt.ragged import Ragged
from raynmt.records import JsonObject
from raynmt.storage import Location

log = logging.getLogger(__name__)
_PAIR_KEY = ("source_hash", "hash", "corpus")  # Pairs that agree in these are duplicates.


@dataclass(frozen=True)
class Input:
    """What was read, and the settings and the files' stamps at that time. With it, a killed `prepare` goes on."""

    settings: JsonObject
    stamps: list[object]
    text: Intake


@dataclass(frozen=True)
class Cleaned:
    dropped: dict[str, int]


@dataclass(frozen=True)
class Deduplicated:
    """The counts are of `data.train`: its pairs, and those of them that may be held out."""

    dropped: dict[str, int]
    pairs: int
    eligible_pairs: int


@dataclass(frozen=True)
class Learnt:
    """The vocabularies' file names, or None if there was no text to learn from. `report` says how they fit."""

    files: list[str] | None
    warnings: list[str]
    report: list[str]


@dataclass(frozen=True)
class Encoded:
    """`pairs` is counted for each corpus, and `token_counts` for each token of the source's vocabulary."""

    dropped: dict[str, int]
    hash_sums: list[int]
    pairs: list[int]
    target_tokens: int
    token_counts: list[int]

    def __add__(self, other: "Encoded") -> "Encoded":
        def add(first: list[int], second: list[int]) -> list[int]:
            return [(a + b) % 2**64 for a, b in zip(first, second, strict=True)]

        return Encoded(
            Counter(self.dropped) + Counter(other.dropped),
            add(self.hash_sums, other.hash_sums),
            add(self.pairs, other.pairs),
            self.target_tokens + other.target_tokens,
            add(self.token_counts, other.token_counts),
        )


@dataclass(frozen=True)
class Preparation:
    """One corpus on its way into `folder`. Each stage's task is a method, which may run on any node."""

    config: Config
    folder: Location
    inherited: Inherited | None
    input: Input

    @classmethod
    def begin(cls, config: Config, folder: Location, inherited: Inherited | None) -> "Preparation":
        """Read the user's files into `folder`, unless an interrupted try with the same input has."""
        settings, stamps = reuse.settings_of(config, inherited), intake.stamps(config.data)
        for each in intake.training_corpora(config.data):
            if inherited and each.tag:
                inherited.vocabularies.source.tag_id(each.tag)  # Refuses a tag that the model lacks.
        files = corpus_folder.owned(folder)
        with files.tidied():
            corpus_folder.claim_unfinished(folder)
            files.check(f"{stem}.parquet" for stem in intake.evaluation_sets(config.data))
            earlier = _read_earlier_input(folder)
            if earlier and (earlier.settings, earlier.stamps) == (settings, stamps):
                return cls(config, folder, inherited, earlier)
            corpus_folder.delete_corpus(folder)
            files.reserve(WORK)
            files.reserve(TEXT)
            try:
                read = Input(settings, stamps, intake.read_all(config.data, folder))
            except InputError:
                corpus_folder.delete_corpus(folder)
                raise
            (folder / WORK / "read.json").write_json(records.to_json(read))
        return cls(config, folder, inherited, read)

    @property
    def work(self) -> Location:
        return self.folder / WORK

    @property
    def buckets(self) -> int:
        return math.ceil(self.input.text.pairs / parts.PART_PAIRS)

    def _source_hashes(self, name: str) -> np.ndarray:
        file = self.work / f"{name}.parquet"
        return cleaning.hashes(read_groups(file)["source"].to_pylist() if file.exists() else [])

    def _unique_tables(self) -> Iterator[pa.Table]:
        return (read_groups(part_file(self.work / "unique", bucket)) for bucket in range(self.buckets))

    def clean(self, index: int) -> Cleaned:
        table, part = read_groups(part_file(self.folder / TEXT, index)), self.input.text.parts[index]
        row_filter = cleaning.filter_pairs(
            table, self.input.text.length_ratios[part.corpus], self.config.data.max_ratio
        )
        sources, targets = table["source"].to_pylist(), table["target"].to_pylist()
        source_hashes = cleaning.hashes(sources)
        for stem in intake.evaluation_sets(self.config.data):
            reason = "source_in_test" if stem == "test" else "source_in_valid"
            row_filter.drop(reason, np.isin(source_hashes, self._source_hashes(stem)))
        columns = {
            "source_hash": source_hashes,
            "hash": cleaning.hashes([f"{source}\n{target}" for source, target in zip(sources, targets, strict=True)]),
            "corpus": np.full(len(table), part.corpus, np.int16),
            "number": part.first_number + np.arange(len(table)),
        }
        for name, column in columns.items():
            table = table.append_column(name, pa.array(column))
        buckets = ((source_hashes >> 32) * self.buckets) >> 32  # Ranges of hashes, so that the buckets are in order.
        kept = row_filter.kept
        shuffle.scatter(self.work / "clean", index, table.filter(kept), buckets[kept], self.buckets)
        return Cleaned(row_filter.dropped)

    def deduplicate(self, bucket: int) -> Deduplicated:
        table = shuffle.gather(self.work / "clean", len(self.input.text.parts), bucket)
        table = table.sort_by([(key, "ascending") for key in (*_PAIR_KEY, "score", "number")])
        row_filter = cleaning.RowFilter(len(table))
        if self.config.data.deduplicate and len(table):
            repeats = np.logical_and.reduce([np.diff(table[key].to_numpy()) == 0 for key in _PAIR_KEY])
            row_filter.drop("duplicate", np.append(False, repeats))
        table = table.filter(row_filter.kept)
        parts.write_groups(part_file(self.work / "unique", bucket), table)
        main = _main_corpus(table)
        return Deduplicated(row_filter.dropped, len(main), holdout.count_eligible(main))

    def learn_vocabularies(self, _: int) -> Learnt:
        sources: list[str] = []
        targets: list[str] = []
        for table in self._unique_tables():
            table = table.filter(~np.isin(table["source_hash"].to_numpy(), self._source_hashes("held_out")))
            table = table.slice(0, self.config.vocab.sample - len(sources))
            sources += table["source"].to_pylist()
            targets += table["target"].to_pylist()
            if len(sources) == self.config.vocab.sample:
                break
        if not sources:
            return Learnt(None, [], [])
        if self.inherited:
            vocabularies, report = self.inherited.adapt((sources, targets), self._text("source"), self._text("target"))
            return Learnt(self._save(vocabularies), [], report)
        tags = sorted({each.tag for each in intake.training_corpora(self.config.data) if each.tag})
        vocabularies, warnings = vocabulary_learning.learn(sources, targets, self.config.vocab, tags)
        return Learnt(self._save(vocabularies), warnings, [])

    def _text(self, side: str) -> Iterator[str]:
        """One side of the training pairs and of the validation sets. The test set must shape nothing."""
        validation_sets = [table for stem, table in self._read_sets().items() if stem != "test"]
        for table in itertools.chain(self._unique_tables(), validation_sets):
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
        corpus_ids, corpora = table["corpus"].to_numpy(), intake.training_corpora(self.config.data)

        row_filter = cleaning.RowFilter(len(table))
        held_out = np.isin(table["source_hash"].to_numpy(), self._source_hashes("held_out"))
        too_long = np.maximum(source.lengths, target.lengths) > self.config.data.max_length
        row_filter.drop("source_in_valid", held_out & (corpus_ids > 0))
        row_filter.drop("too_long", too_long & ~held_out)
        hash_sums = [int(table[key].to_numpy()[row_filter.kept].sum()) for key in ("source_hash", "hash")]

        tags = np.array([vocabularies.source.tag_id(each.tag) if each.tag else -1 for each in corpora])[corpus_ids]
        tagged = tags >= 0
        source = Ragged(np.insert(source.values, source.starts[tagged], tags[tagged]), source.lengths + tagged)
        rows = np.flatnonzero(row_filter.kept & ~held_out)
        source, target = source.take(rows), target.take(rows)
        encoded = table.select(["hash", "corpus", "number", "score"]).take(rows)
        encoded = encoded.append_column("source", parts.to_column(source))
        encoded = encoded.append_column("target", parts.to_column(target))
        parts.write_groups(part_file(self.folder / PAIRS, bucket), encoded)
        return Encoded(
            dropped=row_filter.dropped,
            hash_sums=hash_sums,
            pairs=np.bincount(corpus_ids[rows], minlength=len(corpora)).tolist(),
            target_tokens=len(target.values) + len(target),
            token_counts=np.bincount(source.values, minlength=len(vocabularies.source)).tolist(),
        )

    def finish(self, mapper: Mapper) -> PreparedCorpus:
        """Run the stages that are left, and commit the corpus with its manifest."""
        dropped: Counter[str] = Counter()
        for cleaned in run_stage(mapper, self.clean, Cleaned, len(self.input.text.parts), self.work / "clean"):
            dropped.update(cleaned.dropped)
        buckets = list(run_stage(mapper, self.deduplicate, Deduplicated, self.buckets, self.work / "unique"))
        for bucket in buckets:
            dropped.update(bucket.dropped)
        if not any(bucket.pairs for bucket in buckets):
            raise self._nothing_left(dropped)
        if self.config.data.valid is None:
            self._hold_out(sum(bucket.eligible_pairs for bucket in buckets))

        (learnt,) = run_stage(mapper, self.learn_vocabularies, Learnt, 1, self.work / "vocabulary")
        if learnt.files is None:
            raise self._nothing_left(dropped)
        for warning in learnt.warnings:
            log.warning(warning)
        for sentence in learnt.report:
            log.info("%s", sentence)
        files, sets = learnt.files, self._read_sets()
        for name, table in sets.items():
            check_set_lengths(name, table, Vocabularies.load(self.folder, files), self.config.data.max_length)

        corpus_folder.owned(self.folder).reserve(PAIRS)
        results = run_stage(
            mapper, lambda bucket: self.encode(bucket, files), Encoded, self.buckets, self.work / "encode"
        )
        encoded = sum(results, next(results))
        dropped.update(encoded.dropped)
        if not any(encoded.pairs):
            raise self._nothing_left(dropped)
        return self._commit(dropped, encoded, files, sets)

    def _hold_out(self, eligible_pairs: int) -> None:
        if not eligible_pairs:
            raise InputError(
                "No validation set can be held out of data.train: every source is very long, or has a great many "
                "translations. Set data.valid."
            )
        chosen = holdout.choose(map(_main_corpus, self._unique_tables()), eligible_pairs)
        parts.write_groups(self.work / "held_out.parquet", chosen)

    def _read_sets(self) -> dict[str, pa.Table]:
        files = {"valid": "held_out.parquet"}
        files |= {stem: f"{stem}.parquet" for stem in intake.evaluation_sets(self.config.data)}
        return {name: read_groups(self.work / file) for name, file in files.items()}

    def _nothing_left(self, dropped: Counter[str]) -> InputError:
        corpus_folder.delete_corpus(self.folder)
        return InputError(
            f"No training pair is left of the {self.input.text.pairs} read; dropped: {dict(dropped) or 'none'}. "
            "Check that data.train is aligned and not also data.valid or data.test, or give more pairs."
        )

    def _commit(
        self, dropped: Counter[str], encoded: Encoded, vocabulary_files: list[str], sets: dict[str, pa.Table]
    ) -> PreparedCorpus:
        files = corpus_folder.owned(self.folder)
        for name, table in (sets | {"counts": pa.table({"counts": encoded.token_counts})}).items():
            parts.write_groups(files.reserve(f"{name}.parquet"), table)
        read = self.input.text.pairs
        kept = read - dropped.total()
        if kept < read / 2:
            log.warning("Most pairs were dropped: %d of %d, as %s.", read - kept, read, dict(dropped))
        corpora = zip(intake.training_corpora(self.config.data), encoded.pairs, strict=True)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            pairs_read=read,
            pairs_kept=kept,
            dropped=dict(sorted(dropped.items())),
            fingerprint=hashlib.sha256(json.dumps([kept, *encoded.hash_sums]).encode()).hexdigest(),
            train_pairs=sum(encoded.pairs),
            valid_pairs=len(sets["valid"]),
            test_pairs=len(sets.get("test", [])),
            target_tokens=encoded.target_tokens,
            corpora=[CorpusSize(pairs, each.weight, each.tag) for each, pairs in corpora],
            parts=self.buckets,
            vocabularies=vocabulary_files,
            has_scores=self.config.data.scores is not None and not self.config.data.extra,
            settings=self.input.settings,
            content=self.input.text.content,
            stamps=self.input.stamps,
            text_parts=self.input.text.parts,
            valid_sets={name: len(sets[named_set(name)]) for name in self.config.data.valid_sets},
        )
        files.reserve(MANIFEST).write_json(records.to_json(manifest))
        corpus_folder.delete_work(self.folder)
        return PreparedCorpus(self.folder, manifest)


def _main_corpus(table: pa.Table) -> pa.Table:
    """The pairs of `data.train`."""
    return table.filter(table["corpus"].to_numpy() == 0)


def _read_earlier_input(folder: Location) -> Input | None:
    try:
        return (folder / WORK / "read.json").read_record(Input)
    except DamagedFile:
        return None  # There was no earlier try, or it was the first release's, whose parts lack the pairs' numbers.
