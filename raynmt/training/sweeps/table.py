"""`trials.csv`: a row for each trial."""

import csv
import io
import json
from collections.abc import Sequence

from raynmt.config.schema import Config
from raynmt.training.sweeps.trials import Trial

_FIGURES = ("steps", "seconds", "valid_bleu", "valid_chrf", "valid_perplexity", "test_bleu", "mlflow_run_id")


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return json.dumps(value) if isinstance(value, list | dict | bool) else value


def as_csv(trials: Sequence[Trial], config: Config) -> str:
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
