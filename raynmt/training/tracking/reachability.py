"""The MLflow part of `raynmt check`: whether the store is reachable. It creates no run or experiment."""

import os
from pathlib import Path

from raynmt.checking.findings import Finding
from raynmt.errors import InputError
from raynmt.training.tracking.uris import check_database, mask_secrets, redact, sqlite_file

REMEDY = "Check MLFLOW_TRACKING_URI, the credentials, and that the server runs. Training goes on without MLflow."
_NO_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}


def is_server(uri: str) -> bool:
    return not uri.startswith(("sqlite:", "file:", "/", "."))


def _reach_database(uri: str, database: Path) -> Finding:
    """Opening it with MLflow would create it."""
    remedy = "Name another store in MLFLOW_TRACKING_URI."
    try:
        check_database(uri)
    except InputError:
        return Finding("MLflow", False, f"{database} is not an MLflow database", remedy)
    nearest = next(path for path in (database, *database.parents) if path.exists())
    if not os.access(nearest, os.W_OK) or (nearest != database and not nearest.is_dir()):
        return Finding("MLflow", False, f"{database} cannot be written", remedy)
    return Finding("MLflow", True, f"{database} can be {'written' if nearest == database else 'created'}")


def reach(environment: dict[str, str]) -> Finding:
    """`environment` is from `tracking_environment`. It is never unset, so call this in a process of its own."""
    uri = environment["MLFLOW_TRACKING_URI"]
    if database := sqlite_file(uri):
        return _reach_database(uri, database)
    os.environ.update(environment | _NO_RETRIES)
    from raynmt.training.tracking.store import Store, default_experiment_name, describe  # This imports MLflow.

    experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or default_experiment_name(uri)
    try:
        # This is a run's first request. A store that lacks the experiment answers with None.
        Store(uri, remark=print).client.get_experiment_by_name(experiment)
    except Exception as error:  # MLflow passes on the errors of whichever library a store needs.
        return Finding("MLflow", False, f"{redact(uri)} fails. {mask_secrets(describe(error), uri)}", REMEDY)
    return Finding("MLflow", True, f"{redact(uri)} answers")
