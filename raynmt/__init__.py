"""Distributed training of neural machine translation models on Ray.

The names in `__all__` are the public API. Every module is internal.
"""

from raynmt.commands.api import (
    check,
    dry_run,
    embed,
    evaluate,
    export,
    import_model,
    inspect,
    load,
    prepare,
    report,
    rescore,
    serve,
    status,
    sweep,
    track,
    train,
    translate,
    translate_file,
)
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
    "serve",
    "status",
    "sweep",
    "track",
    "train",
    "translate",
    "translate_file",
]
