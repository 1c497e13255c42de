"""Distributed training of neural machine translation models on Ray.

The names in `__all__` are the public API. Every module is internal.
"""

from raynmt.api.checking import check
from raynmt.api.evaluating import evaluate, report
from raynmt.api.following import status, track
from raynmt.api.inspecting import inspect
from raynmt.api.models import export, import_model
from raynmt.api.training import dry_run, prepare, sweep, train
from raynmt.api.translating import embed, load, rescore, translate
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
