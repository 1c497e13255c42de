"""The run folder: its files, and whether a config may go on in it. See `docs/formats.md`."""

import json
from dataclasses import dataclass
from typing import Any

from raynmt.config.loading import dump_config, flatten, load_config
from raynmt.config.schema import Config
from raynmt.corpus.prepared import PreparedCorpus
from raynmt.errors import InputError
from raynmt.storage import Location, read_versioned

FORMAT_VERSION = 1
TRACKING_RECORD = "mlflow.json"  # The MLflow store, and the run's id there.
MANIFEST = "manifest.json"  # A checkpoint's.

# Sections and keys that may differ when a run resumes. `data` and `vocab` are judged by the corpus they give.
CHANGEABLE = (
    *("parallel", "sweep", "data", "vocab"),
    *("train.max_steps", "train.max_minutes", "train.max_epochs", "train.patience"),
    *("train.micro_batch_tokens", "train.precision", "train.learning_rate"),
    *("train.log_every", "train.validate_every"),
    *("train.checkpoint_every", "train.checkpoint_minutes", "train.keep_checkpoints"),
)


def changed_keys(old: Config, new: Config, changeable: tuple[str, ...]) -> str:
    """The differences that matter, in words. Empty if there are none."""
    before, after = (flatten(config.model_dump(mode="json")) for config in (old, new))
    return ", ".join(
        f"{key} was {json.dumps(before[key])} and is now {json.dumps(value)}"
        for key, value in after.items()
        if before[key] != value and key not in changeable and key.partition(".")[0] not in changeable
    )


def committed(root: Location) -> list[Location]:
    """The checkpoints that have a manifest, newest first."""
    return [folder for folder in reversed(root.children()) if folder.is_folder() and (folder / MANIFEST).exists()]


def step_of(folder: Location) -> int:
    return int(folder.name.removeprefix("step-"))


@dataclass(frozen=True)
class RunFolder:
    folder: Location

    @property
    def checkpoints(self) -> Location:
        return self.folder / "checkpoints"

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

    @property
    def _marker(self) -> Location:
        return self.folder / "run.json"

    def exists(self) -> bool:
        return self._marker.exists()

    def config(self) -> Config:
        return load_config(str(self.config_file))

    def origin(self) -> dict[str, Any]:
        """The corpus that the run trains on."""
        return read_versioned(self._marker, FORMAT_VERSION)

    def newest_checkpoint(self) -> int:
        return max(map(step_of, committed(self.checkpoints)), default=0)

    def has_results(self) -> bool:
        return bool(self.checkpoints.children() or self.model.children())

    def records(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, without one that is only half written."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        return [json.loads(line) for line in lines]

    def write_translations(self, name: str, lines: list[str]) -> None:
        (self.folder / f"{name}.hyp").write_text("".join(f"{line}\n" for line in lines))

    def translations(self, name: str) -> list[str]:
        return (self.folder / f"{name}.hyp").read_bytes().decode().split("\n")[:-1]

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.folder} holds a run from another config: {cause}. Undo that, or choose a new --out.")

    def check_config(self, config: Config) -> None:
        if not self.exists():
            for file in (self.config_file, self.model, self.metrics, self.summary, self.checkpoints):
                if file.exists():
                    raise InputError(f"{self.folder} is not a run, yet holds {file.name}. Choose a new --out.")
        elif self.has_results() and (changes := changed_keys(self.config(), config, CHANGEABLE)):
            raise self.refusal(changes)

    def check_corpus(self, corpus: PreparedCorpus) -> None:
        if self.has_results() and self.origin()["identity"] != corpus.identity:
            raise self.refusal("the data has changed")

    def begin(self, config: Config, corpus: PreparedCorpus) -> None:
        if not self.has_results():
            (self.folder / TRACKING_RECORD).delete()  # A try that saved nothing is not continued in MLflow either.
        origin = {"fingerprint": corpus.manifest["fingerprint"], "identity": corpus.identity}
        self._marker.write_json({"format_version": FORMAT_VERSION, **origin})
        self.config_file.write_text(dump_config(config))
        self.summary.delete()

    def open_corpus(self) -> PreparedCorpus:
        prepared = self.config().data.prepared
        return PreparedCorpus.open(Location.of(prepared) if prepared else self.corpus)


@dataclass(frozen=True)
class Job:
    """All that an actor is told."""

    config: Config
    corpus: PreparedCorpus
    run: RunFolder
