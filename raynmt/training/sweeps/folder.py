"""The sweep folder, with `trials.csv`. Its records of the trials are all that resuming needs. See `docs/formats.md`."""

import contextlib
import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from raynmt.config.loading import dump_config
from raynmt.config.schema import Config
from raynmt.config.stored import FORMAT_VERSION, load_stored_config
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.folder import SYNTHETIC, is_begun_by_first_release
from raynmt.errors import DamagedFile, InputError
from raynmt.storage import records
from raynmt.storage.location import Location, read_versioned
from raynmt.storage.locking import locked
from raynmt.storage.ownership import LOG_FILE, OwnedFolder
from raynmt.storage.records import JsonObject
from raynmt.training.records import RunSummary
from raynmt.training.run_folder import TRACKING_RECORD, RunFolder
from raynmt.training.sweeps.trials import TRIAL_NAME, Trial
from raynmt.training.validation_sample import with_validation_sample

_FIGURES = ("steps", "seconds", "valid_bleu", "valid_chrf", "valid_perplexity", "test_bleu", "mlflow_run_id")
_MARKER, _CONFIG, _TRIALS = "sweep.json", "config.yaml", "trials"
_TABLE, _BEST, _SUMMARY = "trials.csv", "best.yaml", "summary.json"
# Entries that other processes write or that change often, and those that the sweep replaces whole.
_RESERVED = (_MARKER, _CONFIG, _TRIALS, TRACKING_RECORD)
_RESULTS = (_TABLE, _BEST, _SUMMARY)


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return json.dumps(value) if isinstance(value, list | dict | bool) else value


def _trials_csv(trials: Sequence[Trial], config: Config) -> str:
    """An override's cell is empty where the trial does not set it, or where it has no effect."""
    overrides = [trial.effective_overrides(config) for trial in trials]
    keys = sorted({key for each in overrides for key in each})
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["trial", "arm", "status", *_FIGURES, *keys, "error"])
    for trial, values in zip(trials, overrides, strict=True):
        figures = [trial.summary.get(name) for name in _FIGURES]
        row = [trial.name, trial.arm, trial.status, *figures, *map(values.get, keys), trial.error]
        writer.writerow(map(_cell, row))
    return table.getvalue()


@dataclass(frozen=True)
class SweepRecord:
    """`sweep.json`. It has the config too, since users edit `config.yaml`.

    The first release stored no `config` here. `recipe` is the one that the config builds on, if that is known.
    """

    format_version: int
    config: JsonObject | None = None
    recipe: str | None = None


@dataclass(frozen=True)
class SweepFolder:
    folder: Location

    @property
    def files(self) -> OwnedFolder:
        return OwnedFolder(self.folder, "sweep")

    @property
    def corpus(self) -> Location:
        """Where the sweep prepares its trials' corpus, unless `data.prepared` gives one."""
        return self.folder / "corpus"

    @property
    def trials_folder(self) -> Location:
        return self.folder / _TRIALS

    @property
    def summary(self) -> Location:
        return self.folder / _SUMMARY

    def exists(self) -> bool:
        return (self.folder / _MARKER).exists()

    def origin(self) -> SweepRecord:
        file = self.folder / _MARKER
        return records.parse(SweepRecord, read_versioned(file, FORMAT_VERSION), file)

    def config(self) -> Config:
        """The config that the sweep was last started with."""
        record = self.origin()
        return load_stored_config(record.config or self.folder / _CONFIG, record.format_version)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for a sweep. Refuse a run's folder, or to overwrite a user's file."""
        with locked(self.folder), self.files.tidied():
            if RunFolder(self.folder).exists():
                raise InputError(f"{self.folder} holds a run, not a sweep. Choose a new --out.")
            self.files.adopt(self._written_without_receipts())
            self.files.check([*_RESERVED, *_RESULTS, LOG_FILE])
            if not self.corpus.children():
                self.files.reserve(self.corpus.name)  # One that `raynmt prepare` made is used, but never replaced.
            yield

    def _written_without_receipts(self) -> list[str]:
        """The entries that are raynmt's in a folder that has no record of that, as one from the first release."""
        if not self.exists():
            return [LOG_FILE, self.corpus.name] if is_begun_by_first_release(self.corpus) else []
        self.origin()  # This raises for a user's own sweep.json, so that their files are not adopted.
        trials = self.trials()
        names = [*_RESERVED, LOG_FILE]
        if any((entry / "contents.json").exists() for entry in self.translation_folders()):
            names.append(SYNTHETIC)
        if any(trial.status != "pending" for trial in trials):
            names.append(_TABLE)
        if any(trial.has_result for trial in trials) and self.summary.exists():
            names += [_BEST, _SUMMARY]
        return names

    def translation_folders(self) -> list[Location]:
        store = self.folder / SYNTHETIC
        return [entry for entry in store.children() if entry.is_folder()] if store.is_folder() else []

    def may_replace_corpus(self) -> bool:
        return self.files.owns(self.corpus.name) and not self.trials()

    def begin(self, config: Config, recipe: str | None = None) -> None:
        if self.exists() and self.trials():
            recipe = self.origin().recipe  # Whichever recipe resumes it, the config still builds on the first.
        for name in _RESERVED:
            self.files.reserve(name)
        (self.folder / _CONFIG).write_text(dump_config(config))
        record = SweepRecord(FORMAT_VERSION, config.model_dump(mode="json"), recipe)
        (self.folder / _MARKER).write_json(records.to_json(record))

    def run(self, trial: Trial) -> RunFolder:
        return RunFolder(self.trials_folder / trial.name)

    def record_file(self, name: str) -> Location:
        return self.trials_folder / f"{name}.json"

    def corpus_of(self, trial: Trial) -> PreparedCorpus:
        """The corpus of a trial that has begun. The shared one is found also after the sweep has been moved."""
        if not trial.shares_corpus:
            return self.run(trial).open_corpus()
        config = self.config()
        corpus = PreparedCorpus.open(Location.of(config.data.prepared) if config.data.prepared else self.corpus)
        return with_validation_sample(corpus, config.train.valid_pairs)

    def read_trial(self, name: str) -> Trial:
        file = self.record_file(name)
        try:
            trial = file.read_record(Trial)
            if trial.name != name:
                raise DamagedFile(f"{file} is damaged: it is the record of {trial.name}. Restore it from a copy.")
            if trial.has_result:
                records.parse(RunSummary, trial.summary, file)
        except DamagedFile as error:
            raise DamagedFile(f"{error} Or delete it, and run the sweep again.") from error
        return trial

    def trials(self) -> list[Trial]:
        """The recorded trials, by name. Files with other names are the user's."""
        files = [file.name for file in self.trials_folder.children() if file.name.endswith(".json")]
        names = sorted(file.removesuffix(".json") for file in files)
        return [self.read_trial(name) for name in names if TRIAL_NAME.fullmatch(name)]

    def record(self, trial: Trial) -> None:
        self.record_file(trial.name).write_json(records.to_json(trial))

    def write_table(self, config: Config) -> None:
        self.files.write_text(_TABLE, _trials_csv(self.trials(), config))

    def has_winner(self) -> bool:
        return (self.folder / _BEST).exists()

    def write_best(self, config: Config | None) -> None:
        """None deletes an earlier `best.yaml`."""
        if config is None:
            self.files.delete(_BEST)
        else:
            self.files.write_text(_BEST, dump_config(config))

    def write_summary(self, summary: JsonObject) -> None:
        self.files.write_json(_SUMMARY, summary)
