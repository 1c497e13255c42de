"""Running a node's ranks in processes of their own, so that one that crashes or hangs becomes a finding."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from raynmt.checking.findings import Finding

_START_REMEDY = "See whether `python -m raynmt.checking` runs on that node, and whether the node is overloaded."


@dataclass(frozen=True)
class Assignment:
    """What one of `ranks` ranks is to do. `host` is its node's address."""

    rank: int
    ranks: int
    device: str
    backend: str
    checks_kernels: bool
    host: str
    store_host: str
    store_port: int


@dataclass(frozen=True)
class Record:
    """A rank's finding about its own device, or about the group."""

    finding: Finding
    is_of_group: bool
    is_finished: bool


def _read_records(output: str, fate: str) -> list[Record]:
    """The last record of each check. One that did not finish gets the process's `fate` as its detail."""
    records: dict[str, Record] = {}
    for line in output.splitlines():
        if line.startswith('{"finding"'):  # NCCL prints here too.
            fields = json.loads(line)
            finding = Finding(**fields.pop("finding"))
            finding = finding if fields["is_finished"] else dataclasses.replace(finding, detail=fate)
            records[finding.name] = Record(finding, **fields)
    if not any(record.is_of_group or not record.is_finished for record in records.values()):
        records["process"] = Record(Finding("process", False, fate, _START_REMEDY), False, False)
    return list(records.values())


def _last_words(output: str) -> str:
    """NCCL's last warning if it gave one, or else the last line that is no record."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith('{"finding"')]
    warnings = [line for line in lines if "NCCL WARN" in line]
    return f". It printed: {(warnings or lines)[-1]}" if lines else ""


def run_ranks(assignments: list[Assignment], seconds: float) -> list[Record]:
    """Run these ranks at once. Any that has not ended after `seconds` is killed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # A Ray job's code is not installed.
    deadline, records = time.monotonic() + seconds, []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        processes = {}
        for assignment in assignments:
            log = Path(folder, str(assignment.rank))
            command = [sys.executable, "-m", "raynmt.checking.rank", json.dumps(dataclasses.asdict(assignment))]
            with log.open("w") as stream:
                process = subprocess.Popen(command, stdout=stream, stderr=stream, env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)
            processes[log] = process
        for log, process in processes.items():
            try:
                fate = f"its process ended with code {process.wait(max(0, deadline - time.monotonic()))}"
            except subprocess.TimeoutExpired:
                fate = f"it had not ended after {seconds:g} s"
            output = log.read_text(errors="replace")
            records += _read_records(output, fate + _last_words(output))
    return records
