"""The command's end of the channel: the one writer of `metrics.jsonl`."""

import json
import logging
import time
from collections.abc import Callable
from typing import Any

from raynmt.errors import TrainingError
from raynmt.training.events import Ended, Event, Logged, Progress, Started, Stop
from raynmt.training.run_folder import RunFolder

log = logging.getLogger(__name__)
progress_log = logging.getLogger("raynmt.progress")
_UPLOAD_SECONDS = 3.0

Pruner = Callable[[dict[str, Any]], bool]
"""Says from a validated step's record whether the run should end there."""


class Monitor:
    def __init__(self, run: RunFolder, pruner: Pruner | None = None) -> None:
        self._run, self._pruner = run, pruner
        self._records: list[dict[str, Any]] = []
        self._written: int | None = None  # How many records the file holds. None if it holds others.
        self._written_at = 0.0
        self.stop: Stop | None = None
        self.started: Started | None = None
        self.ended: Ended | None = None

    def send(self, event: Event) -> None:
        if isinstance(event, Progress):
            progress_log.debug("step %d", event.step, extra={"progress": event})
        elif isinstance(event, Logged):
            self._add(event.record)
        elif isinstance(event, Started):
            self.started = event
            self._records, self._written = [r for r in self._run.records() if r["step"] <= event.step], None
            self.flush()
            (self._run.folder / "actors.json").write_json(event.actors)
            if event.step:
                log.info("Resuming after step %d", event.step)
        else:
            self.ended = event

    def _add(self, record: dict[str, Any]) -> None:
        if self._records and self._records[-1]["step"] == record["step"]:
            record, self._written = self._records.pop() | record, None
        self._records.append(record)
        if self._run.metrics.is_local or time.monotonic() - self._written_at > _UPLOAD_SECONDS:
            self.flush()
        if "valid_bleu" in record:
            log.info("Step %(step)d: validation BLEU %(valid_bleu).2f, perplexity %(valid_perplexity).4g", record)
            if self._pruner and self._pruner(record):
                self.stop = self.stop or Stop.FINISH

    def flush(self) -> None:
        if self.started is None or self._written == len(self._records):
            return
        file = self._run.metrics
        appending = file.is_local and self._written is not None
        text = "".join(json.dumps(record) + "\n" for record in self._records[self._written if appending else 0 :])
        try:
            if appending:
                with open(file.path, "a") as stream:
                    stream.write(text)
            else:
                file.write_text(text)
        except OSError as error:
            raise TrainingError(f"Could not write {file}: {error}. Make room, and run this again.") from error
        self._written, self._written_at = len(self._records), time.monotonic()

    def stop_request(self) -> Stop | None:
        return self.stop
