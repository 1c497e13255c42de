"""From files to encoded pairs: score, clean, shuffle, remove duplicates, learn the vocabulary, encode.

The tasks are in `stages.py`. This module runs them in order, and commits the corpus.
"""

import functools
import hashlib
import itertools
import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.config.languages import is_language, parse_language
from raynmt.config.schema import Config, DataConfig
from raynmt.data import folder as corpus_folder
from raynmt.data import inputs, parts, reuse
from raynmt.data.corpus import PreparedCorpus, check_set_lengths
from raynmt.data.folder import MANIFEST, PAIRS, TEXT, VERDICTS, WORK
from raynmt.data.manifest import (
    ONE_DIRECTION_VERSION,
    READER_VERSION,
    CorpusSize,
    Manifest,
    key_of_corpus,
    key_of_set,
    named_set,
)
from raynmt.data.parts import Mapper, run_stage
from raynmt.data.preparation import alignment
from raynmt.data.preparation.directions.stages import BitextStages
from raynmt.data.preparation.directions.summary import with_directions
from raynmt.data.preparation.inherited import InheritedVocabularies
from raynmt.data.preparation.readers import read_input
from raynmt.data.preparation.reading import InputText
from raynmt.data.preparation.stages import (
    CleanResult,
    DeduplicateResult,
    EncodeResult,
    Stages,
    VerdictCounts,
    VocabularyResult,
)
from raynmt.data.quality.assessment import assess
from raynmt.data.quality.records import Assessment
from raynmt.data.quality.scorer import Scorer
from raynmt.data.synthetic.store import Translations
from raynmt.data.verdicts import UNTRANSLATED
from raynmt.errors import DamagedFile, InputError, listed, shell_override
from raynmt.storage import records
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.vocab.vocabulary import Vocabularies

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadRecord:
    """`work/read.json`: what was read, with the settings and stamps at that time. An interrupted `prepare` needs it."""

    settings: JsonObject
    stamps: list[object]
    text: InputText


def claim(config: Config, folder: Location, inherited: InheritedVocabularies | None) -> None:
    """Check the tags and claim the folder, so that neither can make preparing fail at a later stage."""
    trained = {each.tag for each in inputs.training_corpora(config.data) if each.tag}
    if inherited:
        for tag in sorted(trained):
            inherited.vocabularies.source.tag_id(tag)  # Refuses a tag that the model lacks.
    for stem, direction in inputs.set_directions(config.data).items():
        if direction.tag and inherited:
            inherited.vocabularies.source.tag_id(direction.tag)
        elif direction.tag and direction.tag not in trained:
            raise InputError(f"{key_of_set(stem)} has the tag {direction.tag}, which no training corpus has.")
    if not config.data.directions:
        _check_shared_tags(config.data)
    corpus_folder.claim_unfinished(folder)
    corpus_folder.owned(folder).check(f"{stem}.parquet" for stem in inputs.evaluation_sets(config.data))


def _check_shared_tags(data: DataConfig) -> None:
    """Only the tag tells a model which language to write. Two regional varieties under one tag get only a warning."""
    by_tag: dict[str | None, dict[str, int]] = {}
    for index, each in enumerate(inputs.training_corpora(data)):
        if language := each.direction.target_lang:
            by_tag.setdefault(each.tag, {}).setdefault(language, index)
    for corpora in by_tag.values():
        for one, other in itertools.combinations(corpora, 2):
            if is_language(one, other) or is_language(other, one):
                continue
            cause = (
                f"{key_of_corpus(corpora[one])} is into {one} and {key_of_corpus(corpora[other])} into {other}, "
                "but no tag tells them apart. Give each language its own tag."
            )
            written = {(each.language, each.written_in) for each in map(parse_language, (one, other))}
            if data.check_text and len(written) > 1:
                raise InputError(f"{cause} To mix them on purpose, set {shell_override('data.check_text', False)}")
            log.warning("%s", cause)


@dataclass(frozen=True)
class Preparation:
    """A corpus that is being prepared in `folder`. `scorer` is None under `quality.scorer=none`."""

    config: Config
    folder: Location
    inherited: InheritedVocabularies | None
    scorer: Scorer | None
    input: ReadRecord

    @classmethod
    def begin(
        cls,
        config: Config,
        folder: Location,
        inherited: InheritedVocabularies | None,
        scorer: Scorer | None,
        translated: Mapping[int, Translations],
    ) -> "Preparation":
        """Read the user's files into `folder`, unless an interrupted attempt has read the same input."""
        settings, stamps = reuse.settings_of(config, inherited), reuse.stamps_of(config)
        files = corpus_folder.owned(folder)
        with files.tidied():
            claim(config, folder, inherited)
            earlier = _read_earlier_input(folder)
            if earlier and (earlier.settings, earlier.stamps) == (settings, stamps):
                return cls(config, folder, inherited, scorer, earlier)
            corpus_folder.delete_corpus(folder)
            files.reserve(WORK)
            files.reserve(TEXT)
            try:
                read = ReadRecord(settings, stamps, read_input(config, folder, translated))
            except InputError:
                corpus_folder.delete_corpus(folder)
                raise
            (folder / WORK / "read.json").write_json(records.to_json(read))
        return cls(config, folder, inherited, scorer, read)

    @property
    def _stages(self) -> Stages:
        kind = BitextStages if self.config.data.directions else Stages
        return kind(self.config, self.folder, self.inherited, self.input.text)

    def finish(self, mapper: Mapper) -> PreparedCorpus:
        """Run the stages that are left, and commit the corpus with its manifest."""
        dropped: Counter[str] = Counter()  # Each stage adds to it.
        assessment = self._score(mapper)
        self._check_alignment(assessment)
        log.info("Cleaning and encoding %s pairs", f"{self.input.text.pairs:,}")
        rule_matches = self._clean(mapper, dropped)
        self._deduplicate_and_hold_out(mapper, dropped)
        files, sets = self._learn_vocabularies(mapper, dropped), self._stages.read_sets()
        for name, table in sets.items():
            check_set_lengths(name, table, Vocabularies.load(self.folder, files), self.config.data.max_length)
        encoded = self._encode(mapper, dropped, files)
        corpora = self._write_verdicts(mapper, encoded)

        read, data = self.input.text.pairs, self.config.data
        kept = read - dropped.total()
        if kept < read / 2:
            is_mostly_copies = dropped[UNTRANSLATED] > read / 2
            advice = " To keep pairs whose sides are the same, set data.drop_untranslated=false." * is_mostly_copies
            log.warning("Most pairs were dropped: %d of %d (%s).%s", read - kept, read, _describe(dropped), advice)
        *kept_hashes, bad_hash = encoded.hash_sums
        manifest = Manifest(
            format_version=ONE_DIRECTION_VERSION,
            pairs_read=read,
            pairs_kept=kept,
            dropped=dict(sorted(dropped.items())),
            fingerprint=hashlib.sha256(json.dumps([kept, *kept_hashes]).encode()).hexdigest(),
            train_pairs=sum(encoded.pairs),
            valid_pairs=len(sets["valid"]),
            test_pairs=len(sets.get("test", [])),
            target_tokens=encoded.target_tokens,
            corpora=corpora,
            parts=self._stages.buckets,
            vocabularies=files,
            has_scores=data.scores is not None and not data.extra,
            settings=self.input.settings,
            content=self.input.text.content,
            stamps=self.input.stamps,
            text_parts=self.input.text.parts,
            valid_sets={name: len(sets[named_set(name)]) for name in data.valid_sets},
            rule_matches=rule_matches,
            quality=assessment,
            bad_target_tokens=encoded.bad_target_tokens,
            bad_fingerprint=f"{bad_hash:016x}" if any(encoded.bad_pairs) else None,
            corpus_directions=[each.direction for each in self._stages.corpora],
            set_directions=inputs.set_directions(data),
            reader_version=self.input.text.reader_version,
        )
        if data.directions:
            try:
                manifest, sets = with_directions(manifest, sets, self.input.text, encoded.bitext_tokens, data)
            except InputError:
                corpus_folder.delete_corpus(self.folder)
                raise
        return self._commit(manifest, sets | {"counts": pa.table({"counts": encoded.token_counts})})

    def _score(self, mapper: Mapper) -> Assessment | None:
        if self.scorer is None:
            return None
        log.info("Scoring %s pairs", f"{self.input.text.pairs:,}")
        return assess(self._stages.filters.scoring_input(), self.scorer, mapper, self._stages.work / "quality")

    def _check_alignment(self, assessment: Assessment | None) -> None:
        """Only the first, the middle and the last part of each corpus are checked."""
        data, text_parts = self.config.data, self.input.text.parts
        if not data.check_text:
            return
        try:
            for stem in inputs.evaluation_sets(data):
                for name, table in self._set_by_direction(stem):
                    alignment.check_aligned(table, name)
            for corpus, given in enumerate(self._stages.corpora):
                if given.synthetic:
                    continue
                own = [index for index, part in enumerate(text_parts) if part.corpus == corpus]
                files = [parts.part_file(self.folder / TEXT, n) for n in sorted({own[0], own[len(own) // 2], own[-1]})]
                assessed = assessment.corpora[corpus] if assessment else None
                name = self.input.text.bitexts[corpus].name if data.directions else key_of_corpus(corpus)
                alignment.check_aligned(pa.concat_tables(map(parts.read_groups, files)), name, assessed)
        except InputError:
            corpus_folder.delete_corpus(self.folder)
            raise

    def _set_by_direction(self, stem: str) -> Iterator[tuple[str, pa.Table]]:
        """A set that the user gave, or its part in each direction, with a name for messages."""
        table, directions = parts.read_groups(self.folder / WORK / f"{stem}.parquet"), self.input.text.directions
        if not directions:
            yield key_of_set(stem), table
            return
        for index, start, rows in zip(
            *np.unique(table["direction"], return_index=True, return_counts=True), strict=True
        ):
            yield f"{key_of_set(stem)} ({directions[index].name})", table.slice(start, rows)

    def _clean(self, mapper: Mapper, dropped: Counter[str]) -> dict[str, int]:
        """Return how many pairs each of the user's rules matched."""
        stages, rule_matches = self._stages, Counter[str]()
        for cleaned in run_stage(mapper, stages.clean, CleanResult, len(stages.text.parts), stages.work / "clean"):
            dropped.update(cleaned.dropped)
            rule_matches.update(cleaned.rule_matches)
        if unmatched := [name for name, count in rule_matches.items() if not count]:
            log.warning("Of data.rules, these matched no pair: %s.", ", ".join(unmatched))
        return dict(rule_matches)

    def _deduplicate_and_hold_out(self, mapper: Mapper, dropped: Counter[str]) -> None:
        stages = self._stages
        buckets = list(run_stage(mapper, stages.deduplicate, DeduplicateResult, stages.buckets, stages.work / "unique"))
        for bucket in buckets:
            dropped.update(bucket.dropped)
        if not any(bucket.pairs for bucket in buckets):
            raise self._no_pairs_error(dropped)
        if self.config.data.valid is not None:
            return
        if not (origins := stages.hold_out(buckets)):
            raise InputError(
                "No validation set can be held out of data.train: every source is very long, or has a great many "
                "translations. Set data.valid."
            )
        if synthetic := [each.direction.name for each in origins if each.synthetic]:
            which = f" of {listed(synthetic)}" if self.config.data.directions else ""
            log.warning(
                "All pairs%s are synthetic, so validation measures agreement with a model. Set data.valid.", which
            )

    def _learn_vocabularies(self, mapper: Mapper, dropped: Counter[str]) -> list[str]:
        """Return the names of their files."""
        stages = self._stages
        (learnt,) = run_stage(mapper, stages.learn_vocabularies, VocabularyResult, 1, stages.work / "vocabulary")
        if learnt.files is None:
            raise self._no_pairs_error(dropped)
        for warning in learnt.warnings:
            log.warning(warning)
        for sentence in learnt.report:
            log.info("%s", sentence)
        return learnt.files

    def _encode(self, mapper: Mapper, dropped: Counter[str], vocabulary_files: list[str]) -> EncodeResult:
        stages = self._stages
        corpus_folder.owned(self.folder).reserve(PAIRS)
        task = functools.partial(stages.encode, vocabulary_files=vocabulary_files)
        results = run_stage(mapper, task, EncodeResult, stages.buckets, stages.work / "encode")
        encoded = sum(results, next(results))
        dropped.update(encoded.dropped)
        if encoded.pairs == encoded.bad_pairs:
            raise self._no_pairs_error(dropped)
        return encoded

    def _write_verdicts(self, mapper: Mapper, encoded: EncodeResult) -> list[CorpusSize]:
        """Write every pair's verdict, and count them for each corpus."""
        stages, corpora = self._stages, self._stages.corpora
        corpus_folder.owned(self.folder).reserve(VERDICTS)
        results = run_stage(mapper, stages.write_verdicts, VerdictCounts, len(stages.text.parts), stages.work / "judge")
        counts = [Counter[str]() for _ in corpora]
        for part, result in zip(stages.text.parts, results, strict=True):
            counts[part.corpus].update(result.verdicts)
        return [
            CorpusSize(pairs, each.weight, each.tag, bad_pairs, dict(sorted(verdicts.items())), each.synthetic_side)
            for each, pairs, bad_pairs, verdicts in zip(corpora, encoded.pairs, encoded.bad_pairs, counts, strict=True)
        ]

    def _no_pairs_error(self, dropped: Counter[str]) -> InputError:
        corpus_folder.delete_corpus(self.folder)
        read = self.input.text.pairs
        advice = "Check that data.train is aligned and not also data.valid or data.test, or give more pairs."
        if any(name in dropped for name in self.config.data.named_rules):
            advice = f"Check data.rules. {advice}"
        if self.scorer is not None and dropped.total() < read:
            advice += " To keep pairs that are judged bad, set quality.scorer=none."
        return InputError(f"No training pair is left of the {read} read; dropped: {_describe(dropped)}. {advice}")

    def _commit(self, manifest: Manifest, tables: dict[str, pa.Table]) -> PreparedCorpus:
        files = corpus_folder.owned(self.folder)
        for name, table in tables.items():
            parts.write_groups(files.reserve(f"{name}.parquet"), table)
        files.reserve(MANIFEST).write_json(records.to_json(manifest))
        corpus_folder.delete_work(self.folder)
        return PreparedCorpus(self.folder, manifest)


def _describe(dropped: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.most_common()) or "none"


def _read_earlier_input(folder: Location) -> ReadRecord | None:
    """What an interrupted attempt read. None if there was no such attempt, or if it used other readers."""
    try:
        earlier = (folder / WORK / "read.json").read_record(ReadRecord)
    except DamagedFile:
        return None
    return earlier if earlier.text.reader_version == READER_VERSION else None
