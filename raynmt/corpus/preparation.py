"""From files to encoded pairs: clean, shuffle by the source's hash, remove duplicates, learn the vocabulary, encode.

From the shuffle on, pairs stand in the order of their hashes. So the result does not depend on the order of the files,
and the first rows are a random sample.
"""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config
from raynmt.corpus import cleaning, intake, parts, shuffle, vocabulary_learning
from raynmt.corpus.parts import Mapper, part_file, read_groups, run_stage
from raynmt.corpus.prepared import FORMAT_VERSION, MANIFEST, PreparedCorpus
from raynmt.corpus.vocabulary import Vocabularies
from raynmt.errors import InputError
from raynmt.locking import LOCK_FILE
from raynmt.ragged import Ragged
from raynmt.storage import Location

log = logging.getLogger(__name__)
_HELD_OUT_SHARE, _HELD_OUT_MOST = 0.05, 2000
_BYSTANDERS = (LOCK_FILE, "ray.log")
_ORDER = ("source_hash", "hash", "corpus")


def settings_of(config: Config, inherited: Vocabularies | None) -> dict[str, Any]:
    """The keys that shape a prepared corpus, beside the text itself."""
    keys = {"source_lang", "target_lang", "tag", "max_length", "max_ratio", "deduplicate"}
    settings = {f"data.{key}": value for key, value in config.data.model_dump(include=keys).items()}
    settings["data.extra"] = [[each.weight, each.tag] for each in config.data.extra]
    settings |= {f"vocab.{key}": value for key, value in config.vocab.model_dump().items()}
    return settings | {"train.init_from": inherited and inherited.digest}


@dataclass(frozen=True)
class Preparation:
    """One corpus on its way into `folder`. Each stage's task is a method, which may run on any node."""

    config: Config
    folder: Location
    inherited: Vocabularies | None
    read: dict[str, Any]

    @property
    def work(self) -> Location:
        return self.folder / "work"

    @property
    def buckets(self) -> int:
        return math.ceil(self.read["pairs"] / parts.PART_PAIRS)

    def _source_hashes(self, name: str) -> np.ndarray:
        file = self.work / f"{name}.parquet"
        return cleaning.hashes(read_groups(file)["source"].to_pylist() if file.exists() else [])

    def clean(self, part: int) -> dict[str, int]:
        table, corpus = read_groups(part_file(self.work / "read", part)), self.read["parts"][part]
        sieve = cleaning.sift(table, self.read["ratios"][corpus], self.config.data.max_ratio)
        sources, targets = table["source"].to_pylist(), table["target"].to_pylist()
        source_hashes = cleaning.hashes(sources)
        for name in ("valid", "test"):
            sieve.drop(f"source_in_{name}", np.isin(source_hashes, self._source_hashes(name)))
        pair_hashes = cleaning.hashes([f"{source}\n{target}" for source, target in zip(sources, targets, strict=True)])
        for name, column in zip(
            _ORDER, (source_hashes, pair_hashes, np.full(len(table), corpus, np.int16)), strict=True
        ):
            table = table.append_column(name, pa.array(column))
        buckets = ((source_hashes >> 32) * self.buckets) >> 32
        shuffle.scatter(self.work / "clean", part, table.filter(sieve.kept), buckets[sieve.kept], self.buckets)
        return sieve.dropped

    def deduplicate(self, bucket: int) -> dict[str, Any]:
        table = shuffle.gather(self.work / "clean", len(self.read["parts"]), bucket)
        table = table.sort_by([(key, "ascending") for key in (*_ORDER, "score")])
        sieve = cleaning.Sieve(len(table))
        if self.config.data.deduplicate and len(table):
            repeats = np.logical_and.reduce([np.diff(table[key].to_numpy()) == 0 for key in _ORDER])
            sieve.drop("duplicate", np.append(False, repeats))
        table = table.filter(sieve.kept)
        parts.write_groups(part_file(self.work / "unique", bucket), table)
        return {"dropped": sieve.dropped, "main_pairs": int((table["corpus"].to_numpy() == 0).sum())}

    def _unique_tables(self) -> Iterator[pa.Table]:
        return (read_groups(part_file(self.work / "unique", bucket)) for bucket in range(self.buckets))

    def hold_out(self, main_pairs: int) -> pa.Table:
        """Choose a validation set from `data.train`. A source goes with all its translations, or not at all."""
        room = max(1, min(_HELD_OUT_MOST, int(_HELD_OUT_SHARE * main_pairs)))
        chosen: list[pa.Table] = []
        for table in self._unique_tables():
            table = table.filter(table["corpus"].to_numpy() == 0)
            sources = np.unique_all(table["source_hash"].to_numpy())
            rows: list[int] = []
            for first, count in zip(sources.indices.tolist(), sources.counts.tolist(), strict=True):
                if count <= room or not (rows or chosen):
                    rows += range(first, first + count)
                    room -= count
            chosen.append(table.take(np.array(rows, np.int64)))
            if room <= 0:
                break
        return pa.concat_tables(chosen)

    def learn_vocabularies(self, _: int) -> dict[str, Any]:
        if self.inherited:
            return {"files": self.inherited.save(self.folder), "notices": []}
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
            return {"files": None, "notices": []}
        tags = sorted({each.tag for each in intake.training_corpora(self.config.data) if each.tag})
        vocabularies, notices = vocabulary_learning.learn(sources, targets, self.config.vocab, tags)
        return {"files": vocabularies.save(self.folder), "notices": notices}

    def encode(self, bucket: int) -> dict[str, Any]:
        table = read_groups(part_file(self.work / "unique", bucket))
        vocabularies = Vocabularies.load(self.folder, (self.work / "vocabulary" / "00000.json").read_json()["files"])
        source, target = (getattr(vocabularies, side).encode(table[side].to_pylist()) for side in ("source", "target"))
        corpus, corpora = table["corpus"].to_numpy(), intake.training_corpora(self.config.data)

        sieve = cleaning.Sieve(len(table))
        in_valid = np.isin(table["source_hash"].to_numpy(), self._source_hashes("held_out"))
        sieve.drop("source_in_valid", in_valid & (corpus > 0))
        sieve.drop("too_long", ~in_valid & (np.maximum(source.lengths, target.lengths) > self.config.data.max_length))
        sums = [int(table[key].to_numpy()[sieve.kept].sum()) for key in ("source_hash", "hash")]

        tags = np.array([vocabularies.source.tag_id(each.tag) if each.tag else -1 for each in corpora])[corpus]
        tagged = tags >= 0
        source = Ragged(np.insert(source.values, source.starts[tagged], tags[tagged]), source.lengths + tagged)
        rows = np.flatnonzero(sieve.kept & ~in_valid)
        source, target = source.take(rows), target.take(rows)
        encoded = table.select(["hash", "corpus", "score"]).take(rows)
        encoded = encoded.append_column("source", parts.to_column(source))
        parts.write_groups(
            part_file(self.folder / "pairs", bucket), encoded.append_column("target", parts.to_column(target))
        )
        return {
            "dropped": sieve.dropped,
            "hash_sums": sums,
            "pairs": np.bincount(corpus[rows], minlength=len(corpora)).tolist(),
            "target_tokens": len(target.values) + len(target),
            "counts": np.bincount(source.values, minlength=len(vocabularies.source)).tolist(),
        }

    def finish(self, mapper: Mapper) -> PreparedCorpus:
        """Run the stages that are left, and commit the corpus with its manifest."""
        dropped: Counter[str] = Counter()

        def nothing_left() -> InputError:
            _clear(self.folder)
            return InputError(
                f"No training pair is left of the {self.read['pairs']} read; dropped: {dict(dropped) or 'none'}. "
                "Check that data.train is aligned and not also data.valid or data.test, or give more pairs."
            )

        for counts in run_stage(mapper, self.clean, len(self.read["parts"]), self.work / "clean"):
            dropped.update(counts)
        main_pairs = 0
        for result in run_stage(mapper, self.deduplicate, self.buckets, self.work / "unique"):
            dropped.update(result["dropped"])
            main_pairs += result["main_pairs"]
        if not main_pairs:
            raise nothing_left()
        if self.config.data.valid is None:
            parts.write_groups(self.work / "held_out.parquet", self.hold_out(main_pairs).select(["source", "target"]))
        (learnt,) = run_stage(mapper, self.learn_vocabularies, 1, self.work / "vocabulary")
        if learnt["files"] is None:
            raise nothing_left()
        for notice in learnt["notices"]:
            log.warning(notice)

        totals: dict[str, Any] = dict.fromkeys(["hash_sums", "pairs", "target_tokens", "counts"], 0)
        for result in run_stage(mapper, self.encode, self.buckets, self.work / "encode"):
            dropped.update(result["dropped"])
            totals = {key: total + np.array(result[key], np.uint64) for key, total in totals.items()}
        if not totals["pairs"].sum():
            raise nothing_left()
        return self._commit(dropped, totals, learnt["files"])

    def _commit(self, dropped: Counter[str], totals: dict[str, Any], vocabularies: list[str]) -> PreparedCorpus:
        parts.write_groups(self.folder / "counts.parquet", pa.table({"counts": totals["counts"].astype(np.int64)}))
        sizes = {"valid": 0, "test": 0}
        for name, file in (("valid", "valid"), ("valid", "held_out"), ("test", "test")):
            if (self.work / f"{file}.parquet").exists():
                table = read_groups(self.work / f"{file}.parquet")
                parts.write_groups(self.folder / f"{name}.parquet", table)
                sizes[name] = len(table)
        read, kept = self.read["pairs"], self.read["pairs"] - dropped.total()
        if kept < read / 2:
            log.warning("Most pairs were dropped: %d of %d, as %s.", read - kept, read, dict(dropped))
        corpora = zip(intake.training_corpora(self.config.data), totals["pairs"].tolist(), strict=True)
        manifest = {
            "format_version": FORMAT_VERSION,
            "pairs_read": read,
            "pairs_kept": kept,
            "dropped": dict(sorted(dropped.items())),
            "fingerprint": hashlib.sha256(json.dumps([kept, *totals["hash_sums"].tolist()]).encode()).hexdigest(),
            "train_pairs": int(totals["pairs"].sum()),
            "valid_pairs": sizes["valid"],
            "test_pairs": sizes["test"],
            "target_tokens": int(totals["target_tokens"]),
            "corpora": [{"pairs": pairs, "weight": each.weight, "tag": each.tag} for each, pairs in corpora],
            "parts": self.buckets,
            "vocabularies": vocabularies,
            "has_scores": self.config.data.scores is not None and not self.config.data.extra,
            **{key: self.read[key] for key in ("settings", "content", "stamps")},
        }
        (self.folder / MANIFEST).write_json(manifest)
        self.work.delete()
        return PreparedCorpus(self.folder, manifest)


def _clear(folder: Location) -> None:
    for child in folder.children():
        if child.name not in _BYSTANDERS:
            child.delete()


def mismatch(corpus: PreparedCorpus, config: Config, inherited: Vocabularies | None) -> str | None:
    """Why `corpus` is not what `config` would prepare. Files are read again only if they look changed."""
    stored = corpus.manifest
    for key, value in settings_of(config, inherited).items():
        if stored["settings"].get(key, value) != value:
            return f"it has {key}={stored['settings'][key]}, not {value}"
    if (
        stored["stamps"] != intake.stamps(config.data)
        and stored["content"] != intake.take_in(config.data, None)["content"]
    ):
        return "the text of the data has changed"
    return None


def begin(config: Config, folder: Location, inherited: Vocabularies | None) -> Preparation:
    """Read the user's files into `folder`, unless an interrupted try with the same input has."""
    inputs = {"settings": settings_of(config, inherited), "stamps": intake.stamps(config.data)}
    for each in intake.training_corpora(config.data):
        if inherited and each.tag:
            inherited.source.tag_id(each.tag)
    work = folder / "work"
    claim, record = work / "raynmt", work / "read.json"
    if not claim.exists() and any(child.name not in _BYSTANDERS for child in folder.children()):
        raise InputError(f"{folder} holds other files. Give --out a new or empty folder.")
    read = record.read_json() if record.exists() else {}
    if any(read.get(key) != value for key, value in inputs.items()):
        _clear(folder)
        claim.write_text("An unfinished `raynmt prepare`. The same command goes on with it.\n")
        try:
            read = intake.take_in(config.data, work) | inputs
        except InputError:
            _clear(folder)
            if not (folder / LOCK_FILE).exists():
                folder.delete()
            raise
        record.write_json(read)
    return Preparation(config, folder, inherited, read)
