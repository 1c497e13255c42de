"""Opening an MLflow store and an experiment in it, and telling a refusal from an outage."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator

import filelock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from raynmt.training.tracking.uris import basic_credentials, redact, sqlite_file

_CHECK_CREDENTIALS = "Check MLFLOW_TRACKING_URI and the credentials."
_CHECK_SETTINGS = "Check MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME."
_REMEDIES = {
    "UNAUTHENTICATED": _CHECK_CREDENTIALS,
    "CUSTOMER_UNAUTHORIZED": _CHECK_CREDENTIALS,
    "PERMISSION_DENIED": _CHECK_CREDENTIALS,
    "ENDPOINT_NOT_FOUND": _CHECK_SETTINGS,
    "NOT_FOUND": _CHECK_SETTINGS,
    "INVALID_PARAMETER_VALUE": _CHECK_SETTINGS,
}


class Refusal(Exception):
    """MLflow will not accept the run until the user changes something. The message says what."""


def describe(error: Exception) -> str:
    """An error as one sentence. It is not truncated here, since a truncated password could not be masked."""
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}."


@contextlib.contextmanager
def recognizing_refusals() -> Iterator[None]:
    """Turn the errors that a retry cannot cure into a `Refusal`."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in _REMEDIES:
            raise
        raise Refusal(f"{describe(error)} {_REMEDIES[error.error_code]}") from error
    except ImportError as error:
        raise Refusal(f"{describe(error)} Install the package that this store needs.") from error


def default_experiment_name(uri: str) -> str:
    """Databricks names experiments by absolute paths in the workspace."""
    return "/Shared/raynmt" if uri.startswith("databricks") else "raynmt"


class Store:
    """`uri` is the one to give MLflow. `remark` shows the user a message."""

    def __init__(self, uri: str, remark: Callable[[str], None]) -> None:
        if credentials := basic_credentials(uri):
            # MLflow builds the addresses of artifacts from the URI, so it gets the credentials separately.
            os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"] = credentials
            uri = redact(uri)
        self.uri, self._remark, self._database = uri, remark, sqlite_file(uri)
        with self._creating(), recognizing_refusals():
            self.client = MlflowClient(uri)

    @contextlib.contextmanager
    def _creating(self) -> Iterator[None]:
        """Two runs must not create one SQLite database at once."""
        if self._database is None:
            yield
            return
        self._database.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{self._database}.lock"):
            yield

    def open_experiment(self) -> str:
        """The id of the experiment for new runs, which is created if necessary."""
        with self._creating(), recognizing_refusals():
            if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
                return self._open_named(name)
            return self._open_default()

    def _find_or_create(self, name: str) -> tuple[str, bool]:
        """The experiment's id, and whether it is active. A deleted experiment accepts no runs, but keeps its name."""
        if found := self.client.get_experiment_by_name(name):
            return found.experiment_id, found.lifecycle_stage == "active"
        artifacts = (self._database.parent / "mlflow-artifacts").as_uri() if self._database else None
        return self.client.create_experiment(name, artifacts), True

    def _open_named(self, name: str) -> str:
        experiment_id, is_active = self._find_or_create(name)
        if not is_active:
            raise Refusal(
                f"The experiment {name} (id {experiment_id}) is deleted. "
                "Restore it, or set MLFLOW_EXPERIMENT_NAME to another name."
            )
        return experiment_id

    def _open_default(self) -> str:
        """`raynmt`, or after its deletion `raynmt-2`, and so on."""
        name = default = default_experiment_name(self.uri)
        numbers = itertools.count(2)
        experiment_id, is_active = self._find_or_create(name)
        while not is_active:
            name = f"{default}-{next(numbers)}"
            experiment_id, is_active = self._find_or_create(name)
        if name != default:
            self._remark(f"The MLflow experiment {default} is deleted, so this run goes to {name}.")
        return experiment_id
