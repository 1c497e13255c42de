"""The sweep folder. Its records of the trials are all that a resumed sweep needs. See `docs/formats.md`."""

import csv
import dataclasses
import io
import json
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from raynmt.config.loading import dump_config, load_config
from raynmt.config.schema import Config
from raynmt.errors import InputError, TrainingError
from raynmt.storage import Location, read_versioned
from raynmt.sweeping.trials import Trial
from raynmt.training.run_folder import RunFolder, changed_keys
from raynmt.training.state import validation_score

FORMAT_VERSION = 1
_CHANGEABLE = ("parallel", "data", "vocab", "sweep.trials", "sweep.seeds", "sweep.concurrency")
_FIGURES = ("steps", "seconds", "valid_bleu", "valid_chrf", "valid_perplexity", "test_bleu", "mlflow_run_id")
_FEWEST_RIVALS = 3


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return json.dumps(value) if isinstance(value, list | dict | bool) else value


@dataclass(frozen=True)
class SweepFolder:
    folder: Location

    @property
    def corpus(self) -> Location:
        return self.folder / "corpus"

    def exists(self) -> bool:
        return (self.folder / "sweep.json").exists()

    def config(self) -> Config:
        read_versioned(self.folder / "sweep.json", FORMAT_VERSION)
        return load_config(str(self.folder / "config.yaml"))

    def check_config(self, config: Config) -> None:
        if not self.exists() and (self.folder / "config.yaml").exists():
            raise InputError(f"{self.folder} is not a sweep, yet holds config.yaml. Choose a new --out.")
        if self.trials() and (changes := changed_keys(self.config(), config, _CHANGEABLE)):
            raise InputError(f"{self.folder} holds a sweep from another config: {changes}. Undo that, or change --out.")

    def begin(self, config: Config) -> None:
        (self.folder / "sweep.json").write_json({"format_version": FORMAT_VERSION})
        (self.folder / "config.yaml").write_text(dump_config(config))

    def run(self, trial: Trial) -> RunFolder:
        return RunFolder(self.folder / "trials" / trial.name)

    def trials(self) -> list[Trial]:
        return [Trial(**file.read_json()) for file in (self.folder / "trials").children() if not file.is_folder()]

    def record(self, trial: Trial) -> None:
        (self.folder / "trials" / f"{trial.name}.json").write_json(dataclasses.asdict(trial))

    def falls_behind(self, trial: Trial, best_by: str, record: dict[str, Any]) -> bool:
        """The median rule, among trials at full competence: curricula lead early and end level."""
        rivals = [
            validation_score(theirs, best_by)
            for other in self.trials()
            if other.name != trial.name
            for theirs in self.run(other).records()
            if theirs["step"] == record["step"] and "valid_bleu" in theirs and theirs.get("competence") == 1
        ]
        is_judged = record.get("competence") == 1 and len(rivals) >= _FEWEST_RIVALS
        return is_judged and validation_score(record, best_by) < statistics.median(rivals)

    def write_table(self) -> None:
        trials = self.trials()
        keys = sorted({key for trial in trials for key in trial.overrides})
        writer = csv.writer(table := io.StringIO(), lineterminator="\n")
        writer.writerow(["trial", "arm", "status", *_FIGURES, *keys, "error"])
        for trial in trials:
            row = [trial.name, trial.arm, trial.status, *map(trial.summary.get, _FIGURES)]
            writer.writerow(map(_cell, [*row, *map(trial.overrides.get, keys), trial.error]))
        (self.folder / "trials.csv").write_text(table.getvalue())

    def conclude(self, config: Config) -> dict[str, Any]:
        """Write `best.yaml` for the arm with the best mean validation score, and return the sweep's summary."""
        trials, arms = self.trials(), defaultdict(list)
        for trial in trials:
            if trial.status == "finished":
                arms[trial.arm].append(trial)
        if not arms:
            raise TrainingError(f"Every trial failed. The first: {trials[0].error}")

        def score(trial: Trial) -> float:
            return validation_score(trial.summary, config.train.best_by)

        best = max(max(arms.values(), key=lambda seeds: statistics.mean(map(score, seeds))), key=score)
        (self.folder / "best.yaml").write_text(dump_config(best.config(config)))
        figures = {f"best_{key}": best.summary[key] for key in ("valid_bleu", "test_bleu")}
        statuses = {trial.name: trial.status for trial in trials}
        return {"best_trial": best.name, "best_overrides": best.overrides, **figures, "trials": statuses}
