"""The single pass over the user's files under `data.directions`. It copies each bitext's pairs into `text/`."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raynmt.config.directions import Direction
from raynmt.config.schema import Config, Corpus, DataConfig, ExtraCorpus, ValidationSet
from raynmt.data import inputs, parts
from raynmt.data.folder import WORK
from raynmt.data.formats import notes
from raynmt.data.formats.multiway import Row, read_rows
from raynmt.data.formats.options import ReadOptions
from raynmt.data.manifest import READER_VERSION, Bitext, TextPart, key_of_set, named_set
from raynmt.data.preparation import filters, reading
from raynmt.data.preparation.directions.pairing import (
    EntryLanguages,
    Pairing,
    declared_languages,
    languages_of,
    wanted_directions,
)
from raynmt.data.preparation.reading import InputText
from raynmt.data.preparation.rules import apply_rules
from raynmt.data.synthetic.inputs import SyntheticOrigin
from raynmt.data.synthetic.store import Translations
from raynmt.errors import InputError, listed
from raynmt.storage.location import Location

log = logging.getLogger(__name__)

NO_ROW = -1  # In the column `row`, for a pair that has no third language.
IN_NO_SET, IN_VALID, IN_TEST = range(3)  # In the column `in_set`.
_MAX_BITEXTS = 20_000
_BUFFERED_PARTS = 2  # All bitexts together hold this many parts' worth of text in memory.
_COLUMNS = {"source": pa.string(), "target": pa.string(), "row": pa.int64(), "in_set": pa.int8()}
_SCORE_COLUMNS = ("score", "quality")


def _named_languages(data: DataConfig) -> list[str]:
    wanted = wanted_directions(data)
    return declared_languages(data) if isinstance(wanted, str) else languages_of(wanted)


def _rows_of(corpus: Corpus, entry: EntryLanguages, data: DataConfig, key: str) -> Iterator[Row]:
    options = ReadOptions.from_config(entry.declared.applied_to(data), key)
    named = tuple(dict.fromkeys([*_named_languages(data), *declared_languages(data)]))
    return read_rows(corpus, dataclasses.replace(options, named_languages=named), entry.has_own)


def _entry_languages(data: DataConfig, entry: ExtraCorpus | ValidationSet | None) -> EntryLanguages:
    own = Direction(entry.source_lang, entry.target_lang) if entry else Direction()
    return EntryLanguages(own, Direction(data.source_lang, data.target_lang))


@dataclass
class TrainingRows:
    """Reads the training corpora in turn. `directions` gathers those that their bitexts serve."""

    data: DataConfig
    bitexts: list[Bitext] = field(default_factory=list)

    @property
    def directions(self) -> list[Direction]:
        """Listed directions keep their order."""
        found = dict.fromkeys(each for bitext in self.bitexts for each in bitext.directions.values())
        wanted = wanted_directions(self.data)
        return list(found) if isinstance(wanted, str) else [each for each in wanted if each in found]

    def _read(self, index: int, entry: EntryLanguages, translations: Translations | None) -> Iterator[Row]:
        given, key = inputs.training_corpora(self.data)[index], inputs.key_of_files(index)
        if not given.synthetic:
            return _rows_of(given.corpus, entry, self.data, key)
        source_lang, target_lang = entry.declared.source_lang, entry.declared.target_lang
        if not source_lang or not target_lang:
            raise InputError(f"{key} is synthetic, so under data.directions it needs a source_lang and a target_lang.")
        pairs = reading.read_training_pairs(self.data, index, translations)
        return (Row((source_lang, target_lang), pair, is_positional=True) for pair in pairs)

    def read(self, index: int, translations: Translations | None) -> Iterator[tuple[Row, list[tuple[int, int, int]]]]:
        """Each row of one entry, with its pairs: the indices of a source and a target in it, and of their bitext."""
        data, key = self.data, inputs.key_of_files(index)
        entry = _entry_languages(data, data.extra[index - 1] if index else None)
        known = dict.fromkeys([*_named_languages(data), *languages_of(self.directions)])
        pairing, own = Pairing(wanted_directions(data), list(known), entry, key), dict[Direction, int]()
        places, pairs = None, []
        for row in self._read(index, entry, translations):
            if (found := pairing.places(row)) is not places:  # Most rows have the languages of the row before.
                for stored in (stored for _, _, stored in found if stored not in own):
                    own[stored] = self._add_bitext(index, stored, pairing)
                places, pairs = found, [(source, target, own[stored]) for source, target, stored in found]
            yield row, pairs
        if not own:
            raise pairing.nothing_found_error()
        if passed_over := pairing.names.passed_over:
            log.warning(
                "%s: the text in %s is left out, since its rows have other text for %s. To train on it, list its exact "
                "code in data.directions.",
                key,
                listed(passed_over),
                listed(dict.fromkeys(passed_over.values())),
            )

    def _add_bitext(self, entry: int, stored: Direction, pairing: Pairing) -> int:
        """A model is not to learn to write another model's output, so synthetic pairs are not read backwards."""
        is_synthetic = entry in inputs.synthetic_corpora(self.data)
        forward, backward = pairing.is_wanted(stored), pairing.is_wanted(stored.reversed()) and not is_synthetic
        if not forward and not backward:
            raise InputError(
                f"{inputs.key_of_files(entry)} is synthetic, so it serves only {stored.name}, which data.directions "
                "lacks. Set its source_lang and target_lang to those of the direction that it is to teach."
            )
        if len(self.bitexts) == _MAX_BITEXTS:
            raise InputError(f"The corpora have over {_MAX_BITEXTS:,} pairs of languages. List fewer data.directions.")
        self.bitexts.append(Bitext(entry, str(stored.source_lang), str(stored.target_lang), forward, backward))
        return len(self.bitexts) - 1

    def check_listed(self) -> None:
        wanted, found = wanted_directions(self.data), set(self.directions)
        if missing := [] if isinstance(wanted, str) else [each.name for each in wanted if each not in found]:
            raise InputError(
                f"No training corpus has the direction{'s' * (len(missing) > 1)} {listed(missing)}. "
                "Add a corpus to data.extra, or change data.directions."
            )


class _TextWriter:
    """Buffers each bitext's pairs, and writes them as parts. If the buffers grow too large, the largest is written."""

    def __init__(self, data: DataConfig, folder: Location | None, content: reading.Digest) -> None:
        self._data, self._folder, self._content = data, folder, content
        self.parts: list[TextPart] = []
        self.histograms: dict[int, np.ndarray] = {}
        self._written: dict[int, int] = {}

    def write(self, rows: Iterator[tuple[int, tuple[object, ...], int]], is_hashed: bool) -> None:
        """Each of `rows` is a bitext's index, the values of a row of its part, and that row's characters."""
        buffers: dict[int, list[tuple[object, ...]]] = {}
        characters: dict[int, int] = {}
        pairs = total = 0
        max_pairs, max_characters = _BUFFERED_PARTS * parts.PART_PAIRS, _BUFFERED_PARTS * reading.PART_CHARACTERS
        for bitext, values, size in rows:
            buffers.setdefault(bitext, []).append(values)
            characters[bitext] = characters.get(bitext, 0) + size
            pairs, total = pairs + 1, total + size
            if len(buffers[bitext]) < parts.PART_PAIRS and characters[bitext] <= reading.PART_CHARACTERS:
                if pairs < max_pairs and total < max_characters:
                    continue
                bitext = max(characters, key=characters.__getitem__)
            pairs, total = pairs - len(buffers[bitext]), total - characters.pop(bitext)
            self._write_part(bitext, buffers.pop(bitext), is_hashed)
        for bitext in sorted(buffers):
            self._write_part(bitext, buffers.pop(bitext), is_hashed)

    def _write_part(self, bitext: int, rows: list[tuple[object, ...]], is_hashed: bool) -> None:
        types = _COLUMNS | dict.fromkeys(_SCORE_COLUMNS, pa.float64())
        columns = zip(types.items(), zip(*rows, strict=True), strict=False)  # Only some corpora have `quality`.
        table = pa.table({name: pa.array(values, kind) for (name, kind), values in columns})
        if is_hashed:
            reading.hash_text(self._content, table, str(bitext))
            for column in table.drop_columns(list(parts.SIDES)).columns:
                self._content.update(column.to_numpy().tobytes())
        histogram = filters.ratio_histogram(apply_rules(table, self._data).table)
        self.histograms[bitext] = self.histograms.get(bitext, 0) + histogram
        reading.write_text_part(self._folder, len(self.parts), table)
        self.parts.append(TextPart(bitext, self._written.get(bitext, 0) + 1, len(table)))
        self._written[bitext] = self._written.get(bitext, 0) + len(table)


@dataclass(frozen=True)
class _EvaluationSet:
    """The rows of a validation or test set. Its directions are drawn from them once the run's are known."""

    stem: str
    entry: EntryLanguages
    tag: str | None
    rows: list[Row]

    @classmethod
    def read_all(cls, data: DataConfig) -> list["_EvaluationSet"]:
        entries, found = {named_set(name): entry for name, entry in data.valid_sets.items()}, []
        for stem, corpus in inputs.evaluation_sets(data).items():
            given = entry if isinstance(entry := entries.get(stem), ValidationSet) else None
            tag = given.tag if given else None
            languages, key = _entry_languages(data, given), key_of_set(stem) + (".corpus" if given else "")
            found.append(cls(stem, languages, tag, list(_rows_of(corpus, languages, data, key))))
        return found

    def table(self, directions: Sequence[Direction], tags: Sequence[str | None], data: DataConfig) -> pa.Table:
        """The columns `source`, `target`, `direction` and `tag`. Only `test.hyp` needs a line for a blank row."""
        pairing = Pairing(directions, languages_of(directions), self.entry, key_of_set(self.stem))
        pairs: dict[Direction, list[tuple[str, str]]] = {each: [] for each in directions}
        for row in self.rows:
            for first, second, stored in pairing.places(row):
                if not (row.texts[first] and row.texts[second]) and self.stem != "test":
                    continue
                for source, target, direction in ((first, second, stored), (second, first, stored.reversed())):
                    if direction in pairs and not (row.is_one_way and source > target):
                        pairs[direction].append((row.texts[source], row.texts[target]))
        if not any(pairs.values()):
            raise pairing.nothing_found_error()
        for own in filter(None, pairs.values()):
            reading.check_set_is_short(own, data.max_length, key_of_set(self.stem))
        return set_table(list(pairs.values()), [self.tag or tag for tag in tags])


def set_table(pairs: Sequence[Sequence[tuple[str, str]]], tags: Sequence[str | None]) -> pa.Table:
    """A validation or test set, from the `pairs` and the tag of each direction."""
    directions = np.repeat(np.arange(len(pairs), dtype=np.int32), [len(each) for each in pairs])
    sides = {
        side: pa.array([pair[index] for each in pairs for pair in each], pa.string())
        for index, side in enumerate(parts.SIDES)
    }
    return pa.table(sides | {"direction": directions, "tag": pa.array(tags, pa.string()).take(directions)})


def _default_tags(data: DataConfig, bitexts: Sequence[Bitext], directions: Sequence[Direction]) -> list[str | None]:
    """For each direction `data.tag`, unless it is trained only under other tags. It then has the first of those."""
    tags: dict[Direction, list[str | None]] = {each: [] for each in directions}
    for bitext, corpus in zip(bitexts, inputs.corpora_of_bitexts(data, bitexts), strict=True):
        for direction in bitext.directions.values():
            tags[direction].append(corpus.tag)
    return [data.tag if data.tag in own else own[0] for own in tags.values()]


def _text_rows(
    config: Config,
    training: TrainingRows,
    index: int,
    translations: Translations | None,
    in_sets: Mapping[str, int],
    row_ids: Iterator[int],
) -> Iterator[tuple[int, tuple[object, ...], int]]:
    """The input of `_TextWriter.write` for one entry. The user's scores are for rows, and so for all pairs of a row."""
    for row, pairs, *scores in reading.with_users_scores(training.read(index, translations), config, index):
        texts = row.texts
        row_id = next(row_ids) if len(texts) > 2 else NO_ROW
        # A translation of a set's sentence gives it away, so one such text rules out every pair of its row.
        in_set = IN_NO_SET if in_sets.keys().isdisjoint(texts) else max(in_sets.get(t, IN_NO_SET) for t in texts)
        for source, target, bitext in pairs:
            values = texts[source], texts[target], row_id, in_set, *scores
            yield bitext, values, len(texts[source]) + len(texts[target])


@notes.summarized()
def read_all(
    config: Config, folder: Location | None, translated: Mapping[int, Translations] | None = None
) -> InputText:
    """As `preparation.reading.read_all`. Each file is read once, however many directions it has."""
    data, content = config.data, hashlib.sha256()
    sets, in_sets = _EvaluationSet.read_all(data), dict[str, int]()
    for each in sorted(sets, key=lambda each: each.stem == "test"):
        texts = (text for row in each.rows for text in row.texts if text)
        in_sets |= dict.fromkeys(texts, IN_TEST if each.stem == "test" else IN_VALID)
    reading.hash_scorer_input(content, config)

    training, writer, row_ids = TrainingRows(data), _TextWriter(data, folder, content), itertools.count()
    for index, given in enumerate(inputs.training_corpora(data)):
        translations = (translated or {}).get(index)
        if given.synthetic:
            origin = translations.origin if translations else SyntheticOrigin.of(given.synthetic, data.encoding)
            content.update(origin.digest.encode())
        writer.write(_text_rows(config, training, index, translations, in_sets, row_ids), not given.synthetic)
    training.check_listed()

    bitexts, directions = training.bitexts, training.directions
    content.update(repr([dataclasses.astuple(bitext) for bitext in bitexts]).encode())
    tags = _default_tags(data, bitexts, directions)
    for each in sets:
        table = each.table(directions, tags, data)
        reading.hash_text(content, table, each.stem)
        content.update(table["direction"].to_numpy().tobytes())
        if folder is not None:
            parts.write_groups(folder / WORK / f"{each.stem}.parquet", table)
    ratios = [filters.median_ratio(writer.histograms[bitext]) for bitext in range(len(bitexts))]
    return InputText(content.hexdigest(), writer.parts, ratios, READER_VERSION, bitexts, directions)
