"""`check` on every node of a cluster: its devices, and whether it reaches a run's folder and MLflow."""

import contextlib
import functools
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

import ray

from raynmt.checking.findings import Finding, Report
from raynmt.checking.nodes import ANSWER_SECONDS, Node, await_answer, check_nodes
from raynmt.cluster import gpus, runtime
from raynmt.cluster.paths import check_lasting
from raynmt.devices.selection import check_device_name
from raynmt.storage.location import Location
from raynmt.storage.ownership import LOG_FILE
from raynmt.training.tracking import reachability
from raynmt.training.tracking.tracker import tracking_environment

T = TypeVar("T")
_FOLDER_REMEDY = "Use a URI such as s3://bucket/name whose credentials every node has, or a disk that all nodes mount."


def _call(function: Callable[[], T]) -> T:
    return function()


def _start_on(node: str, tasks: list[ray.ObjectRef], function: Callable[[], T]) -> Future[T]:
    """The task reserves nothing, so that a busy cluster can be checked. Its process is not used again."""
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0, scheduling_strategy=gpus.on_node(node))(_call)
    tasks.append(task.remote(function))
    return tasks[-1].future()


@contextlib.contextmanager
def _live_nodes() -> Iterator[list[Node]]:
    """This process's node comes first. Tasks that are still stuck at the end of the block are ended."""
    here, tasks = ray.get_runtime_context().get_node_id(), list[ray.ObjectRef]()
    alive = [node for node in ray.nodes() if node["Alive"]]
    alive.sort(key=lambda node: (node["NodeID"] != here, node["NodeManagerAddress"]))
    try:
        yield [
            Node(
                node["NodeManagerAddress"],
                int(node["Resources"].get("GPU", 0)),
                functools.partial(_start_on, node["NodeID"], tasks),
            )
            for node in alive
        ]
    finally:
        for task in tasks:
            ray.cancel(task)


def _probe_folder(folder: Location, marker: Location) -> Finding:
    """Runs on a node: look for the driver's `marker` file, and write and delete a file beside it."""
    own = marker.parent / f"{marker.name}-{uuid.uuid4().hex}"
    if not marker.exists():
        return Finding("run folder", False, f"{folder} is not the one that the command's node sees", _FOLDER_REMEDY)
    own.write_text("")
    own.delete()
    return Finding("run folder", True, f"{folder} can be read and written")


@contextlib.contextmanager
def _checking_folder(folder: Location, nodes: Sequence[Node]) -> Iterator[list[Future[Finding]]]:
    """Yield each node's answer. For a local folder that does not exist yet, its nearest parent is checked."""
    place = folder
    while place.is_local and not place.exists():
        place = place.parent
    marker = place / f".raynmt-check-{uuid.uuid4().hex}"
    writing = nodes[0].start(functools.partial(marker.write_text, ""))
    written = await_answer(writing, time.monotonic() + ANSWER_SECONDS, "run folder", _FOLDER_REMEDY)
    if isinstance(written, Finding):
        failure: Future[Finding] = Future()
        remedy = "Name a folder that you may write to. For a bucket, see that it exists, and check the credentials."
        failure.set_result(Finding("run folder", False, f"{folder} cannot be written: {written.detail}", remedy))
        yield [failure]
        return
    try:
        yield [node.start(functools.partial(_probe_folder, folder, marker)) for node in nodes]
    finally:
        marker.delete()


def _check_mlflow(folder: Location, nodes: Sequence[Node]) -> list[Future[Finding]]:
    """A store on disk is checked only on the driver's node, which is the one that writes to MLflow."""
    environment = tracking_environment(folder)
    clients = nodes if reachability.is_server(environment["MLFLOW_TRACKING_URI"]) else nodes[:1]
    return [node.start(functools.partial(reachability.reach, environment)) for node in clients]


def check(device: str, folder: Location | None) -> Report:
    """`folder` is where a run would go. Without one, MLflow's store is that of a run in `runs/`."""
    check_device_name(device)
    with contextlib.ExitStack() as stack:
        if folder:
            check_lasting(folder)
        scratch = Location.of(stack.enter_context(tempfile.TemporaryDirectory()))
        output = stack.enter_context(runtime.redirect_library_output(scratch / LOG_FILE))
        stack.enter_context(runtime.connected(output))
        nodes = stack.enter_context(_live_nodes())
        folder_answers = stack.enter_context(_checking_folder(folder, nodes)) if folder else []
        deadline = time.monotonic() + 2 * ANSWER_SECONDS
        mlflow_answers = _check_mlflow(folder or Location.of("runs/first"), nodes)
        report = check_nodes(device, nodes, ray.util.get_node_ip_address())

        for node, answer in zip(report.nodes, folder_answers, strict=False):
            node.checks.append(await_answer(answer, deadline, "run folder", _FOLDER_REMEDY))
        for node, answer in zip(report.nodes, mlflow_answers, strict=False):
            finding = await_answer(answer, deadline, "MLflow", reachability.REMEDY)
            if not finding.ok and node is not report.nodes[0]:
                finding = Finding("MLflow", True, f"not needed here, and out of reach: {finding.detail}")
            node.checks.append(finding)
        return report
