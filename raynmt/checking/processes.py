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
    """The work of one rank in a group of `ranks`. `host` is its node's address."""

    rank: int
    ranks: int
    device: str
    backend: str
    checks_kernels: bool
    host: str
    store_host: str
    store_port: int


@dataclass(frozen=True)
class RankResult:
    """A rank's finding about its own device, or about a collective operation."""

    finding: Finding
    is_collective: bool
    is_finished: bool


def _read_results(output: str, ending: str) -> list[RankResult]:
    """The last result of each check. One that did not finish gets the process's `ending` as its detail."""
    results: dict[str, RankResult] = {}
    for line in output.splitlines():
        if line.startswith('{"finding"'):  # NCCL prints here too.
            fields = json.loads(line)
            finding = Finding(**fields.pop("finding"))
            finding = finding if fields["is_finished"] else dataclasses.replace(finding, detail=ending)
            results[finding.name] = RankResult(finding, **fields)
    if not any(result.is_collective or not result.is_finished for result in results.values()):
        results["process"] = RankResult(Finding("process", False, ending, _START_REMEDY), False, False)
    return list(results.values())


def _last_output(output: str) -> str:
    """NCCL's last warning if it gave one, or else the last line that is not a result."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith('{"finding"')]
    warnings = [line for line in lines if "NCCL WARN" in line]
    return f". It printed: {(warnings or lines)[-1]}" if lines else ""


def run_ranks(assignments: list[Assignment], seconds: float) -> list[RankResult]:
    """Run these ranks at once. Any that has not ended after `seconds` is killed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # A Ray job's code is not installed.
    deadline, results = time.monotonic() + seconds, []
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
                ending = f"its process ended with code {process.wait(max(0, deadline - time.monotonic()))}"
            except subprocess.TimeoutExpired:
                ending = f"it had not ended after {seconds:g} s"
            output = log.read_text(errors="replace")
            results += _read_results(output, ending + _last_output(output))
    return results
