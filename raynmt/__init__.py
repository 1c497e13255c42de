"""Distributed training of neural machine translation models on Ray.

The names in `__all__` are the public API. Every module is internal.
"""

from raynmt.commands.api.checking import check
from raynmt.commands.api.evaluating import evaluate, report
from raynmt.commands.api.following import status, track
from raynmt.commands.api.inspecting import inspect
from raynmt.commands.api.models import export, import_model
from raynmt.commands.api.training import dry_run, prepare, sweep, train
from raynmt.commands.api.translating import embed, load, rescore, translate
from raynmt.errors import InputError, Interrupted, RaynmtError, TrainingError

__all__ = [
    "InputError",
    "Interrupted",
    "RaynmtError",
    "TrainingError",
    "check",
    "dry_run",
    "embed",
    "evaluate",
    "export",
    "import_model",
    "inspect",
    "load",
    "prepare",
    "report",
    "rescore",
    "status",
    "sweep",
    "track",
    "train",
    "translate",
]
