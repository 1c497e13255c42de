"""The run folder: its files and checkpoints, and whether a config may resume in it. See `docs/formats.md`.

Nothing here needs torch, so the driver and `raynmt status` can use it.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from raynmt.config.loading import dump_config, settings_of
from raynmt.config.schema import Config
from raynmt.config.stored import FORMAT_VERSION, load_stored_config
from raynmt.data import folder as corpus_folder
from raynmt.data.corpus import PreparedCorpus
from raynmt.errors import DamagedFile, InputError, shell_override
from raynmt.storage import records
from raynmt.storage.location import Location, read_versioned
from raynmt.storage.locking import locked
from raynmt.storage.ownership import LOG_FILE, OwnedFolder, delete_matching
from raynmt.storage.records import JsonObject
from raynmt.training.records import ActorInfo, MetricRow, RunSummary
from raynmt.training.validation_sample import with_validation_sample

CHECKPOINT_MANIFEST = "manifest.json"
_UNUSABLE = "unusable.txt"
_CHECKPOINT_NAME = re.compile(r"step-(\d{9,})")
_CHECKPOINT_FILES = r"manifest\.json|unusable\.txt|(rank|seat)-\d+\.safetensors"  # The first release wrote seat-N.

TRACKING_RECORD = "mlflow.json"  # The MLflow store, and the run's id there.
# Entries that other processes write or append to, and those that the run replaces whole.
_RESERVED = ("run.json", "config.yaml", "metrics.jsonl", "model", "checkpoints", TRACKING_RECORD)
_RESULTS = ("summary.json", "actors.json", "valid.hyp")

# The sections and keys that may differ when a run resumes. Those that shape the corpus are checked by its identity.
CHANGEABLE = (
    *("parallel", "sweep", "data", "vocab", "quality.column", "quality.trusted"),
    *("train.max_steps", "train.max_minutes", "train.max_epochs", "train.patience"),
    *("train.micro_batch_tokens", "train.activation_checkpointing", "train.precision", "train.learning_rate"),
    "train.compile",
    *("train.log_every", "train.validate_every"),
    *("train.checkpoint_every", "train.checkpoint_minutes", "train.keep_checkpoints"),
)


@dataclass(frozen=True)
class CheckpointFolders:
    """The folder `checkpoints/`. An entry not named `step-` and nine digits is the user's, and is left alone."""

    root: Location

    def folder(self, step: int) -> Location:
        return self.root / f"step-{step:09}"

    def _steps(self) -> list[int]:
        names = (_CHECKPOINT_NAME.fullmatch(entry.name) for entry in self.root.children() if entry.is_folder())
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def usable_steps(self) -> list[int]:
        """The checkpoints that have a manifest, and are not marked unusable. Newest first."""
        names = {step: {file.name for file in self.folder(step).children()} for step in self._steps()}
        return [step for step, files in names.items() if CHECKPOINT_MANIFEST in files and _UNUSABLE not in files]

    def mark_unusable(self, step: int, reason: str) -> None:
        """The checkpoint is no longer resumed from or counted as kept. Its files stay until newer ones exist."""
        (self.folder(step) / _UNUSABLE).write_text(f"{reason}\nDelete this file to let raynmt try it again.\n")

    def delete(self, step: int) -> None:
        if not self.folder(step).is_folder():
            return
        (self.folder(step) / CHECKPOINT_MANIFEST).delete()  # First, so that a partly deleted one never looks valid.
        delete_matching(self.folder(step), _CHECKPOINT_FILES)

    def keep_newest(self, count: int) -> None:
        """Delete what is older than the `count` newest usable checkpoints."""
        kept = self.usable_steps()[:count]
        for step in self._steps():
            if kept and step < kept[0] and step not in kept:
                self.delete(step)

    def all_damaged(self) -> InputError:
        return InputError(f"Every checkpoint in {self.root} is damaged. Restore one, or move that folder away.")


def changed_keys(old: Config, new: Config, changeable: tuple[str, ...]) -> str:
    """The differences outside `changeable`, in words. Empty if there are none."""
    before, after = settings_of(old), settings_of(new)
    return ", ".join(
        f"{key} was {json.dumps(before[key])} and is now {json.dumps(value)}"
        for key, value in after.items()
        if before[key] != value and key not in changeable and key.partition(".")[0] not in changeable
    )


@dataclass(frozen=True)
class RunRecord:
    """`run.json`: the corpus's `fingerprint` and `identity`, and the config, since users edit `config.yaml`.

    The first release stored no `config` here. `recipe` is the one that the config builds on, if that is known.
    `base_digest` is a hash of the frozen weights of a run with LoRA.
    """

    format_version: int
    fingerprint: str
    identity: str
    config: JsonObject | None = None
    recipe: str | None = None
    base_digest: str | None = None


@dataclass(frozen=True)
class RunFolder:
    folder: Location

    @property
    def files(self) -> OwnedFolder:
        return OwnedFolder(self.folder, "run")

    @property
    def checkpoints(self) -> CheckpointFolders:
        return CheckpointFolders(self.folder / "checkpoints")

    @property
    def model(self) -> Location:
        return self.folder / "model"

    @property
    def corpus(self) -> Location:
        """Where the run prepares its corpus, unless `data.prepared` gives one."""
        return self.folder / "corpus"

    @property
    def metrics(self) -> Location:
        return self.folder / "metrics.jsonl"

    @property
    def summary(self) -> Location:
        return self.folder / "summary.json"

    @property
    def config_file(self) -> Location:
        return self.folder / "config.yaml"

    def exists(self) -> bool:
        return (self.folder / "run.json").exists()

    def origin(self) -> RunRecord:
        file = self.folder / "run.json"
        return records.parse(RunRecord, read_versioned(file, FORMAT_VERSION), file)

    def config(self) -> Config:
        """The config that the run was last started with."""
        if not self.exists():
            return load_stored_config(self.config_file, FORMAT_VERSION)
        record = self.origin()
        return load_stored_config(record.config or self.config_file, record.format_version)

    def newest_checkpoint(self) -> int:
        return max(self.checkpoints.usable_steps(), default=0)

    def has_results(self) -> bool:
        return bool(self.checkpoints.usable_steps() or self.model.children())

    def metric_rows(self) -> list[MetricRow]:
        """The lines of `metrics.jsonl`, without a last one that is only half written."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        rows = []
        for number, line in enumerate(lines, 1):
            try:
                rows.append(MetricRow.from_json(json.loads(line), self.metrics))
            except (ValueError, RecursionError, DamagedFile) as error:
                raise DamagedFile(f"{self.metrics}, line {number} is damaged. Delete that line.") from error
        return rows

    def read_summary(self) -> RunSummary:
        return self.summary.read_record(RunSummary)

    def write_summary(self, summary: RunSummary) -> None:
        self.files.write_json(self.summary.name, summary.to_json())

    def write_actors(self, actors: list[ActorInfo]) -> None:
        self.files.write_json("actors.json", [records.to_json(actor) for actor in actors])

    def read_actors(self) -> list[ActorInfo]:
        """The actors of the latest attempt. Empty if there has been none."""
        file = self.folder / "actors.json"
        try:
            return records.parse(list[ActorInfo], json.loads(file.read_bytes()), file)
        except (FileNotFoundError, ValueError, DamagedFile):  # The next attempt rewrites it.
            return []

    def has_translations(self, dataset: str) -> bool:
        return (self.folder / f"{dataset}.hyp").exists()

    def write_translations(self, dataset: str, lines: list[str]) -> None:
        self.files.write_text(f"{dataset}.hyp", "".join(f"{line}\n" for line in lines))

    def translations(self, dataset: str) -> list[str]:
        return (self.folder / f"{dataset}.hyp").read_bytes().decode().split("\n")[:-1]

    def open_corpus(self) -> PreparedCorpus:
        """With the validation sets as the run sees them."""
        config = self.config()
        corpus = PreparedCorpus.open(Location.of(config.data.prepared) if config.data.prepared else self.corpus)
        return with_validation_sample(corpus, config.train.valid_pairs)

    @contextlib.contextmanager
    def claimed(self, config: Config) -> Iterator[None]:
        """Lock the folder for a run with this config. Refuse another run's folder, or to overwrite a user's file."""
        with locked(self.folder), self.files.tidied():
            if self.exists():
                self._check_config(config)
            if not self.files.is_claimed:
                self.files.adopt(self._written_without_receipts())
            self.files.check([*_RESERVED, *_RESULTS, LOG_FILE])
            if config.data.test or config.data.prepared:
                self.files.check(["test.hyp"])
            # A corpus that `raynmt prepare` has put here is used, but it is not the run's to replace.
            if not config.data.prepared and not (self.corpus.is_folder() and self.corpus.children()):
                self.files.reserve(self.corpus.name)
            yield

    def _written_without_receipts(self) -> list[str]:
        """The entries that are raynmt's in a folder that has no record of that, as one from the first release."""
        if not self.exists():
            is_preparing = corpus_folder.is_begun_by_first_release(self.corpus)
            return [LOG_FILE, self.corpus.name] if is_preparing else []
        names = [*_RESERVED, LOG_FILE, self.summary.name, "actors.json"]
        may_have_finished = self.summary.exists() or self._was_resumed()
        if may_have_finished or self.model.exists():
            names.append("valid.hyp")
        if may_have_finished:
            names.append("test.hyp")
        return names

    def _was_resumed(self) -> bool:
        """A finished run whose limit is raised loses its summary, and keeps its `test.hyp`."""
        try:
            manifest = (self.checkpoints.folder(self.newest_checkpoint()) / CHECKPOINT_MANIFEST).read_json()
            return bool(records.parse(JsonObject, manifest.get("state"), self.folder).get("resumed_from"))
        except DamagedFile:
            return False

    def may_replace_corpus(self) -> bool:
        return self.files.owns(self.corpus.name) and not self.has_results()

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self.folder} holds a run from another config: {cause}. Undo that, or choose a new --out.")

    def _check_config(self, config: Config) -> None:
        stored = self.config()
        # A LoRA run knows its base by the weights' hash, so that folder may move.
        may_move = ["train.init_from"] if stored.lora.rank and stored.train.init_from and config.train.init_from else []
        if self.has_results() and (changes := changed_keys(stored, config, (*CHANGEABLE, *may_move))):
            raise self._refusal(changes)
        if self.summary.exists() and self.model.exists() and not self.checkpoints.usable_steps() and stored != config:
            start = shell_override("train.init_from", str(self.model))
            raise InputError(f"{self.folder} has no checkpoint left to resume from. Start a new run with {start}.")

    def check_corpus(self, corpus: PreparedCorpus) -> None:
        if self.has_results() and self.origin().identity != corpus.identity:
            raise self._refusal("the data has changed")

    def begin(
        self, config: Config, corpus: PreparedCorpus, recipe: str | None = None, base_digest: str | None = None
    ) -> None:
        """Store the config that the actors are about to start with."""
        if self.has_results():
            recipe = self.origin().recipe  # Whichever recipe resumes it, the config still builds on the first.
        else:
            self.files.delete(TRACKING_RECORD)  # An attempt that saved nothing is not continued in MLflow either.
        self.metric_rows()  # A damaged line is found before the actors start.
        for name in _RESERVED:
            self.files.reserve(name)
        self.files.delete(self.summary.name)
        self.config_file.write_text(dump_config(config))
        sections = config.model_dump(mode="json")
        record = RunRecord(FORMAT_VERSION, corpus.manifest.fingerprint, corpus.identity, sections, recipe, base_digest)
        (self.folder / "run.json").write_json(records.to_json(record))


@dataclass(frozen=True)
class Job:
    """Everything that an actor needs to train."""

    config: Config
    corpus: PreparedCorpus
    run: RunFolder
    earlier_models: tuple[Location, ...] = ()
    """The models of the sweep's trials that have ended."""
