"""The process that keeps MLflow in sync with a folder. A `Tracker` starts it, and writes to its standard input."""

import contextlib
import functools
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable

from raynmt.devices.garbage import collect_less_often
from raynmt.storage.location import Location
from raynmt.training.tracking.messages import NOTICE_PREFIX, Notice, Start, Status

_PERIOD_SECONDS = 3.0
_FINAL_ATTEMPTS = 3
_QUIET_FAILURES = 1  # One failure, such as a locked database, is not worth a warning.


def _notify(notice: Notice) -> None:
    print(NOTICE_PREFIX + notice.model_dump_json(), flush=True)


@functools.cache
def _remark_once(text: str) -> None:
    _notify(Notice(kind="remark", text=text))


def _read_statuses(statuses: queue.Queue[Status]) -> None:
    for line in sys.stdin:
        status = Status.model_validate_json(line)
        statuses.put(status)
        if status.status != "RUNNING":
            return
    os._exit(1)  # The driver was killed, and its successor may already be starting a mirror.


def _follow(start: Start, statuses: queue.Queue[Status]) -> bool:
    """Mirror the folder until the run ends. Returns whether MLflow then has all of it."""
    # MLflow reads the environment variables that `main` sets when it is imported.
    from raynmt.training.tracking.mirror import Mirror, ParentNotReady
    from raynmt.training.tracking.store import Refusal, Store, describe

    failures, is_refused = 0, False

    @functools.cache
    def store() -> Store:
        return Store(start.uri, _remark_once)

    @functools.cache
    def mirror() -> Mirror:
        return Mirror(Location.of(start.folder), store(), Location.of(start.parent) if start.parent else None)

    def attempt(action: Callable[[], object]) -> bool:
        nonlocal failures, is_refused
        try:
            action()
        except Refusal as refusal:
            is_refused = True
            _notify(Notice(kind="refused", text=str(refusal)))
        except ParentNotReady as error:
            print(error, flush=True)
        except Exception as error:
            failures, is_refused = failures + 1, False
            print(traceback.format_exc() if failures == 1 else f"MLflow: {describe(error)}", flush=True)
            if failures > _QUIET_FAILURES:
                _notify(Notice(kind="unreachable", text=describe(error)))
        else:
            failures, is_refused = 0, False
            return True
        return False

    attempt(lambda: store().open_experiment())  # So that a refusal is known while the corpus is still being prepared.
    latest = statuses.get()
    while latest.status == "RUNNING":
        if not is_refused:  # Retrying a wrong password can lock the account.
            attempt(lambda: mirror().catch_up())
        with contextlib.suppress(queue.Empty):
            latest = statuses.get(timeout=_PERIOD_SECONDS)
    for _ in range(_FINAL_ATTEMPTS):
        if attempt(lambda: mirror().close(latest.status, latest.summary)):
            return True
        if is_refused:
            break
        time.sleep(_PERIOD_SECONDS)
    return False


def main() -> int:
    # `ray job stop`, and Ctrl-C on Windows, signal this process too. It must outlive the driver's last checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    collect_less_often()
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    first_line = sys.stdin.readline()
    if not first_line:
        return 1
    statuses: queue.Queue[Status] = queue.Queue()
    threading.Thread(target=_read_statuses, args=(statuses,), daemon=True).start()
    return 0 if _follow(Start.model_validate_json(first_line), statuses) else 1


if __name__ == "__main__":
    sys.exit(main())
