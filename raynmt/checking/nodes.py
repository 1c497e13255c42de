"""Checking the devices of some nodes: this machine alone, or those of a Ray cluster."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from raynmt.checking.findings import Finding, NodeReport, Report
from raynmt.checking.machine import Machine, survey
from raynmt.checking.processes import Assignment, RankResult, run_ranks
from raynmt.devices.network import host_store
from raynmt.devices.selection import check_device_name, first_line

log = logging.getLogger(__name__)
T = TypeVar("T")
# With Ray's start, these keep the command under two minutes if a node or a rank hangs.
ANSWER_SECONDS = 30
_RANKS_SECONDS, _REPORTING_SECONDS = 70, 5
_SHARED_VERSIONS = ("torch", "raynmt")  # Ray itself refuses a node with another Ray or Python.
_NODE_REMEDY = "Install raynmt on that node as it is here, and see whether the node is overloaded."


@dataclass(frozen=True)
class Node:
    """`start` calls a function on the node. `offered_gpus` is how many Ray gives it, or None without Ray."""

    address: str
    offered_gpus: int | None
    start: Callable[[Callable[[], Any]], Future[Any]]


def await_answer(answer: Future[T], deadline: float, name: str, remedy: str) -> T | Finding:
    """The answer, or else the failure of the check `name`. `deadline` is on the monotonic clock."""
    try:
        return answer.result(max(0, deadline - time.monotonic()))
    except Exception as error:
        detail = first_line(getattr(error, "cause", None) or error) if answer.done() else "there was no answer in time"
        return Finding(name, False, detail, remedy)


def _device_finding(device: str, machine: Machine, others_have_gpus: bool) -> Finding | None:
    """A node without GPUs, such as a head, passes if others have some. `auto` always passes, with an explanation."""
    if device == "cpu" or machine.problem is None:
        return None
    if device == "auto":
        return Finding("GPU", True, f"none is used. {machine.problem}") if machine.expects_gpu else None
    if others_have_gpus and not machine.expects_gpu:
        return None
    return Finding("GPU", False, f"{device} cannot be used", machine.problem)


def _compare_versions(machines: Sequence[Machine]) -> Finding:
    for package in _SHARED_VERSIONS:
        # A head may well have the CPU build of the same torch, and a job's raynmt has no version.
        found = {machine.versions[package].partition("+")[0] for machine in machines if package in machine.versions}
        if len(found) > 1:
            detail = f"the nodes have {package} {' and '.join(sorted(found))}"
            return Finding("versions", False, detail, f"Install the same {package} on every node.")
    return Finding("versions", True, "the nodes have the same torch and raynmt")


def _assign(nodes: Sequence[Node], devices: dict[int, list[str]], host: str, port: int) -> dict[int, list[Assignment]]:
    """A rank for each of the `devices`, which are given by node. A single device gets two ranks, over gloo."""
    places = [(index, device) for index, names in devices.items() for device in names]
    backend = "nccl" if len(places) > 1 and places[0][1] != "cpu" else "gloo"
    ranks, assignments = max(2, len(places)), dict[int, list[Assignment]]()
    for rank in range(ranks):
        index, device = places[rank % len(places)]
        assignment = Assignment(rank, ranks, device, backend, rank < len(places), nodes[index].address, host, port)
        assignments.setdefault(index, []).append(assignment)
    return assignments


def _merge(results: list[RankResult]) -> list[Finding]:
    """One finding for each check: a failure if any rank has one, and if possible one that gives a cause."""
    worst_first = sorted(results, key=lambda result: (result.finding.ok, not result.is_finished))
    names = dict.fromkeys(result.finding.name for result in results)
    return [next(result.finding for result in worst_first if result.finding.name == name) for name in names]


def _run_checks(nodes: Sequence[Node], devices: dict[int, list[str]], host: str, report: Report) -> None:
    store = host_store(host, timedelta(seconds=_RANKS_SECONDS))
    deadline = time.monotonic() + _RANKS_SECONDS + _REPORTING_SECONDS
    answers = {
        index: nodes[index].start(functools.partial(run_ranks, assignments, _RANKS_SECONDS))
        for index, assignments in _assign(nodes, devices, host, store.port).items()
    }
    group_results: list[RankResult] = []
    for index, answer in answers.items():
        results = await_answer(answer, deadline, "node", _NODE_REMEDY)
        if isinstance(results, Finding):
            report.nodes[index].checks.append(results)
            continue
        report.nodes[index].checks += _merge([result for result in results if not result.is_collective])
        group_results += [result for result in results if result.is_collective]
    report.checks += _merge(group_results)


def check_nodes(device: str, nodes: Sequence[Node], host: str) -> Report:
    """`host` is the address at which the nodes reach this process."""
    report, machines = Report(None, [NodeReport(node.address) for node in nodes], []), {}
    deadline = time.monotonic() + ANSWER_SECONDS
    answers = [node.start(functools.partial(survey, device, node.offered_gpus)) for node in nodes]
    for index, (answer, node) in enumerate(zip(answers, report.nodes, strict=True)):
        machine = await_answer(answer, deadline, "node", _NODE_REMEDY)
        if isinstance(machine, Finding):
            node.checks.append(machine)
        else:
            machines[index], node.versions, node.devices = machine, machine.versions, machine.devices

    gpus = {index: machine.gpus for index, machine in machines.items() if machine.gpus and device != "cpu"}
    for index, machine in machines.items():
        if finding := _device_finding(device, machine, bool(gpus)):
            report.nodes[index].checks.append(finding)
    if len(machines) > 1:
        report.checks.append(_compare_versions(list(machines.values())))
    if gpus or device in ("auto", "cpu"):
        report.device = "cuda" if gpus else "cpu"
        if machines:
            log.info("Checking the kernels and the collectives on %s", "GPUs" if gpus else "CPUs")
            _run_checks(nodes, gpus or {index: ["cpu"] for index in machines}, host, report)
    return report


def check_this_machine(device: str) -> Report:
    check_device_name(device)

    def start(function: Callable[[], T]) -> Future[T]:
        """Call it in this thread, so that Ctrl-C reaches the ranks' parent. The function has its own time-out."""
        answer: Future[T] = Future()
        answer.set_result(function())
        return answer

    return check_nodes(device, [Node("127.0.0.1", None, start)], "127.0.0.1")
