"""The prepared corpus: the folder that `prepare` writes and training reads. See `docs/formats.md`."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from raynmt.config.schema import Config
from raynmt.data import parts, verdicts
from raynmt.data.curriculum.batching import Pairs
from raynmt.data.curriculum.data_selection import MAX_PERCENTILE, percentile_cutoffs
from raynmt.data.curriculum.windows import Shards
from raynmt.data.folder import MANIFEST, PAIRS, PERCENTILE_COUNTS, RANKED, ROW_GROUPS, TEXT, VERDICTS
from raynmt.data.manifest import FORMAT_VERSION, Manifest, RankingIndex, key_of_set
from raynmt.errors import DamagedFile, InputError
from raynmt.models.ragged import Ragged
from raynmt.storage import records
from raynmt.storage.limits import check_sentence_lengths
from raynmt.storage.location import Location, read_versioned
from raynmt.vocab.tokenizer import Vocabulary
from raynmt.vocab.vocabulary import Vocabularies

BACKWARD_COLUMNS = ("backward_source", "backward_target")
"""In `pairs/`, the ids of a pair that is read backwards. They are stored only if a text's ids depend on its role."""


@dataclass(frozen=True)
class PreparedCorpus:
    folder: Location
    manifest: Manifest

    @classmethod
    def open(cls, folder: Location) -> PreparedCorpus:
        if not (folder / MANIFEST).exists():
            raise InputError(f"{folder} holds no {MANIFEST}. Name a folder that `raynmt prepare` has finished.")
        stored = read_versioned(folder / MANIFEST, FORMAT_VERSION)
        if "pairs_kept" not in stored:
            raise InputError(f"{folder} is not a prepared corpus. Name the folder that `raynmt prepare` wrote.")
        return cls(folder, records.parse(Manifest, stored, folder / MANIFEST))

    @cached_property
    def vocabularies(self) -> Vocabularies:
        return Vocabularies.load(self.folder, self.manifest.vocabularies)

    @property
    def identity(self) -> str:
        """A hash of all that training depends on: the text, the settings, the vocabularies and which pairs are bad.

        Only the scorer's result is hashed, so a corpus without bad pairs has the same identity as one without scores.
        """
        manifest = self.manifest
        settings = {key: value for key, value in manifest.settings.items() if not key.startswith("quality.")}
        hashed = [manifest.content, settings, self.vocabularies.digest]
        hashed += [manifest.bad_fingerprint] if manifest.bad_fingerprint else []
        if manifest.is_synthetic:  # `content` hashes only the models' input, and their output depends on hardware.
            hashed.append(manifest.fingerprint)
        return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()

    @property
    def weights(self) -> np.ndarray:
        """[corpora]: how often each corpus's pairs are seen in an epoch."""
        return np.array([corpus.weight for corpus in self.manifest.corpora])

    def read_part(self, part: int) -> pa.Table:
        """One of the `manifest.parts` files of training pairs, unranked."""
        return parts.read_groups(parts.part_file(self.folder / PAIRS, part))

    def turned(self, stored: pa.Table) -> pa.Table:
        """Stored pairs as training reads them: once for each direction that they serve, with its index in `direction`.

        The order stays random. A corpus of one direction is stored that way already.
        """
        if not self.manifest.directions:
            return stored
        directions = self.manifest.direction_indices[stored["corpus"].to_numpy()]
        rows, is_backward = np.nonzero(directions >= 0)
        has_own_ids = BACKWARD_COLUMNS[0] in stored.column_names
        table = stored.drop_columns([*parts.SIDES, *(BACKWARD_COLUMNS if has_own_ids else ())]).take(rows)
        source, target = (
            parts.from_column(
                pa.chunked_array(stored[forward].chunks + stored[backward].chunks, stored[forward].type)
            ).take(rows + is_backward * len(stored))
            for forward, backward in zip(
                parts.SIDES, BACKWARD_COLUMNS if has_own_ids else parts.SIDES[::-1], strict=True
            )
        )
        tags = [corpus.tag for corpus in self.manifest.corpora]
        source = with_tags(source, table["corpus"].to_numpy(), tags, self.vocabularies.source)
        table = table.append_column("source", parts.to_column(source)).append_column("target", parts.to_column(target))
        return table.append_column("direction", pa.array(directions[rows, is_backward]))

    def sample(self, pairs: int) -> tuple[Ragged, Ragged]:
        """The sources and the targets of the first parts, up to the one that brings at least so many pairs."""
        tables: list[pa.Table] = []
        while len(tables) < self.manifest.parts and sum(map(len, tables)) < pairs:
            tables.append(self.turned(self.read_part(len(tables))))
        table = pa.concat_tables(tables)
        return parts.from_column(table["source"]), parts.from_column(table["target"])

    def text(self, name: str, direction: int | None = None) -> tuple[list[str], list[str]] | None:
        """The sources and references of `valid`, `test` or a `manifest.named_set`. None if there is no such set.

        `direction` is an index into `manifest.directions`. Without it, the text of all directions comes in their order.
        """
        if name not in (self.manifest if direction is None else self.manifest.directions[direction]).set_sizes:
            return None
        if direction is None:
            return parts.sentences_of(parts.read_groups(self.folder / f"{name}.parquet"))
        if name not in self._sets:
            self._sets[name] = parts.read_groups(self.folder / f"{name}.parquet")
        return parts.sentences_of(self._sets[name].filter(self._sets[name]["direction"].to_numpy() == direction))

    @cached_property
    def _sets(self) -> dict[str, pa.Table]:
        """The sets that have been read, so that asking for each of many directions reads a file once."""
        return {}

    def look_up(self, corpus: int, numbers: Sequence[int]) -> list[tuple[str, str]]:
        """The text of pairs as it was read, whether they were kept or not.

        `corpus` and `numbers` are as in the columns `corpus` and `number` of the stored pairs.
        Corpus 0 is `data.train`, and number 1 is a corpus's first pair.
        """
        found: dict[int, tuple[str, str]] = {}
        wanted = np.unique(np.asarray(numbers, np.int64))
        for index, part in enumerate(self.manifest.text_parts):
            inside = wanted[(wanted >= part.first_number) & (wanted < part.first_number + part.pairs)]
            if part.corpus == corpus and len(inside):
                table = parts.read_rows(parts.part_file(self.folder / TEXT, index), inside - part.first_number)
                pairs = zip(*parts.sentences_of(table), strict=True)
                found.update(zip(inside.tolist(), pairs, strict=True))
        if missing := [number for number in wanted.tolist() if number not in found]:
            raise InputError(f"Corpus {corpus} of {self.folder} has no pair {missing[0]}.")
        return [found[number] for number in numbers]

    def verdicts(self, part: int, config: Config) -> pa.Table:
        """Each pair of one of `manifest.text_parts`: `corpus`, `number`, `score`, `verdict`, `source` and `target`.

        The verdict is `kept`, or why a run with this config leaves the pair out in the end. The text is as it was
        read, and the score is NaN if the corpus has none. The manifest must say `has_verdicts`.
        """
        text, stored = (parts.read_groups(parts.part_file(self.folder / name, part)) for name in (TEXT, VERDICTS))
        origin = self.manifest.text_parts[part]
        cutoff = percentile_cutoffs(config.quality, self.manifest.good_fractions)[origin.corpus]
        columns = {
            "corpus": np.full(origin.pairs, origin.corpus, np.int16),
            "number": origin.first_number + np.arange(origin.pairs),
            "score": stored["score"],
            "verdict": verdicts.at_cutoff(stored, cutoff),
        }
        return pa.table(columns | {side: text[side] for side in parts.SIDES})

    def token_values(self, name: str) -> np.ndarray | None:
        """[source vocabulary]: each token's `counts` in the corpus, or the `norms` of its vector, once learnt."""
        file = self.folder / f"{name}.parquet"
        return parts.read_groups(file)[name].to_numpy() if file.exists() else None

    def ranking_folder(self, measure: str) -> Location:
        return self.folder / RANKED / measure

    def has_ranking(self, measure: str) -> bool:
        return (self.ranking_folder(measure) / "index.json").exists()

    def ranking_index(self, measure: str) -> RankingIndex:
        return (self.ranking_folder(measure) / "index.json").read_record(RankingIndex)

    def shards(self, measure: str) -> Shards:
        index = self.ranking_index(measure)
        return Shards(tuple(index.rows), tuple(index.groups))

    def percentile_counts(self, measure: str) -> np.ndarray:
        """[shards, corpora, MAX_PERCENTILE + 1]: a scored corpus's number of pairs at each quality percentile.

        Under `data.directions` there is one row for all shards, which counts each stored pair once.
        """
        counts = parts.read_groups(self.ranking_folder(measure) / PERCENTILE_COUNTS)["pairs"].to_numpy()
        return np.asarray(counts).reshape(-1, len(self.manifest.corpora), MAX_PERCENTILE + 1)

    def row_groups(self, measure: str) -> pa.Table:
        """Under `data.directions`, a row for each row group of a ranking: see `curriculum.direction_ranking`."""
        return parts.read_groups(self.ranking_folder(measure) / ROW_GROUPS)

    def verify(self, measure: str) -> None:
        """Check the files that training by `measure` reads. Of the large ones, only the footer is read."""
        manifest = self.manifest
        expected = {self.folder / "counts.parquet": len(self.vocabularies.source)}
        sets = manifest.set_sizes
        expected |= {self.folder / f"{name}.parquet": rows for name, rows in sets.items()}
        try:
            if self.has_ranking(measure):
                folder = self.ranking_folder(measure)
                expected |= {parts.part_file(folder, n): rows for n, rows in enumerate(self.shards(measure).rows)}
                if manifest.quality:
                    self.percentile_counts(measure)
                if manifest.directions:
                    expected[folder / ROW_GROUPS] = sum(self.shards(measure).groups)
            else:
                for part in range(manifest.parts):
                    parts.count_rows(parts.part_file(self.folder / PAIRS, part))
            with ThreadPoolExecutor(self.folder.parallel_reads) as pool:
                for (file, wanted), rows in zip(expected.items(), pool.map(parts.count_rows, expected), strict=True):
                    if rows != wanted:
                        raise DamagedFile(f"{file} is damaged: it has {rows} rows, not {wanted}.")
            tables = {name: parts.read_groups(self.folder / f"{name}.parquet") for name in sets}
        except DamagedFile as error:
            raise DamagedFile(f"{error} Or move {self.folder} away, and prepare the corpus again.") from error
        max_length = records.parse(int, manifest.settings.get("data.max_length"), self.folder / MANIFEST)
        for name, table in tables.items():
            check_set_lengths(name, table, self.vocabularies, max_length)


def with_tags(sources: Ragged, corpus_ids: np.ndarray, tags: Sequence[str | None], vocabulary: Vocabulary) -> Ragged:
    """Put the tag of its corpus before each source. `corpus_ids` [sources] are indices into `tags`."""
    ids = np.array([vocabulary.tag_id(tag) if tag else -1 for tag in tags])[corpus_ids]
    is_tagged = ids >= 0
    return Ragged(np.insert(sources.values, sources.starts[is_tagged], ids[is_tagged]), sources.lengths + is_tagged)


def check_set_lengths(name: str, table: pa.Table, vocabularies: Vocabularies, max_length: int) -> None:
    """Refuse a validation or test set that has a sentence too long to score."""
    for side, vocabulary in (("source", vocabularies.source), ("target", vocabularies.target)):
        check_sentence_lengths(vocabulary.encode(table[side].to_pylist()).lengths, max_length, key_of_set(name))


def read_window(folder: Location, groups: Sequence[tuple[int, Sequence[int]]]) -> pa.Table:
    """Read these row groups of these shards of a ranking, in the order given."""
    with ThreadPoolExecutor(folder.parallel_reads) as pool:
        tables = pool.map(lambda wanted: parts.read_groups(parts.part_file(folder, wanted[0]), wanted[1]), groups)
        return pa.concat_tables(tables).combine_chunks()


def to_pairs(table: pa.Table) -> Pairs:
    source, target = parts.from_column(table["source"]), parts.from_column(table["target"])
    directions = table["direction"].to_numpy() if "direction" in table.column_names else None
    return Pairs(source, target, table["cdf"].to_numpy(), table["corpus"].to_numpy(), directions)
