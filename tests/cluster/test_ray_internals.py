"""Each use of Ray's private parts. A failure after an upgrade points to what must change in ray_internals.py."""

import ast
import inspect
import ipaddress
import itertools
import logging
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray
from ray._private import services, utils
from ray._private.node import Node

import raynmt
from raynmt.cluster import ray_internals, runtime
from raynmt.devices.limits import usable_cpus
from raynmt.storage.location import Location
from tests.support.commands import await_exit

PACKAGE = Path(raynmt.__file__).parent
PRIVATE_NAME = re.compile(r"ray\.(experimental|autoscaler|train\.v2)\b|ray(\.\w+)*\._[a-z]|(unittest|mock)\b")


def private_uses(source):
    """The private names of Ray that `source` imports, reads, inherits or overrides, and any use of mocks."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
    found = {name for name in [*imported, *map(ast.unparse, attributes)] if PRIVATE_NAME.match(name)}
    if not any(name.partition(".")[0] == "ray" for name in imported):
        return found

    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    methods = {member.name for each in classes for member in each.body if isinstance(member, ast.FunctionDef)}
    assigned = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    used = {node.attr for node in attributes if ast.unparse(node.value) != "super()"}
    inherited, overridden = used - assigned - methods, methods - used
    return found | {name for name in inherited | overridden if re.match("_[a-z]", name)}


@pytest.mark.parametrize(
    "source",
    [
        "from unittest import mock",
        "from ray._private import node",
        "from ray.experimental.internal_kv import internal_kv_get_gcs_client",
        "import ray\nray._private.state",
        "import ray\nclass Search(Base):\n    def count(self): return len(self._trials)",
        "import ray\nclass Trainer(Base):\n    def _callbacks(self): return super()._callbacks()",
    ],
)
def test_the_search_for_private_uses_finds_each_kind(source):
    assert private_uses(source)


def test_no_other_file_uses_rays_private_parts_or_mocks():
    found = {(file.name, name) for file in PACKAGE.rglob("*.py") for name in private_uses(file.read_text())}
    assert not [name for _, name in found if "mock" in name]
    assert {file for file, _ in found} == {"ray_internals.py"}


def test_a_run_of_one_actor_does_not_import_ray_train():
    script = "import sys, raynmt.cluster.placement, raynmt.cluster.runtime; print('ray.train' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_a_head_starts_its_dashboard_through_the_method_that_is_overridden():
    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    assert inspect.getsource(Node).count("services.start_api_server(") == 1
    assert "services.start_api_server(" in inspect.getsource(Node.start_api_server)


def test_a_joining_node_checks_versions_through_the_method_that_is_overridden():
    assert "self.check_version_info()" in inspect.getsource(Node.__init__)


def test_ray_does_not_rewrite_the_loopback_alias():
    address = f"{ray_internals.LOOPBACK_ALIAS}:1234"
    assert services.canonicalize_bootstrap_address(address) == address


def test_the_address_that_ray_start_records_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray").mkdir()
    assert ray_internals.ray_start_address() is None
    utils.write_ray_address("127.0.0.1:1234")
    assert ray_internals.ray_start_address() == "127.0.0.1:1234"


def test_the_memory_monitors_message_is_recognized():
    message = re.search(rb"were killed due to the node[ -~]*", Path(services.RAYLET_EXECUTABLE).read_bytes())
    assert ray_internals.killed_for_memory(RuntimeError(message[0].decode()))
    assert not ray_internals.killed_for_memory(RuntimeError("The actor died"))


def check_the_trainer():
    from ray.train import RunConfig, ScalingConfig
    from ray.train.backend import BackendConfig
    from ray.train.v2._internal.execution.callback import ControllerCallback
    from ray.train.v2._internal.execution.controller.controller import TrainController
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    trainer = ray_internals.make_trainer(lambda: None, BackendConfig(), ScalingConfig(), RunConfig(), print)
    ours = {type(callback).__name__ for callback in trainer._create_default_callbacks()}
    defaults = {type(callback).__name__ for callback in DataParallelTrainer._create_default_callbacks(trainer)}
    assert ours - defaults == {"ReportController"}
    assert defaults - ours == {"PlacementGroupCleanerCallback", "DatasetsCallback"}
    assert "self._create_default_callbacks()" in inspect.getsource(DataParallelTrainer.fit)
    assert list(inspect.signature(ControllerCallback.after_controller_start).parameters)[1:] == ["train_run_context"]
    assert list(inspect.signature(TrainController.abort).parameters) == ["self"]


@pytest.mark.ray
def test_a_private_ray_stays_on_this_machine_survives_sigterm_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    logger = logging.getLogger("ray")
    before = dict(os.environ), list(logger.handlers), logger.propagate
    other_children = set(psutil.Process().children(recursive=True))

    with runtime.redirect_library_output(Location.of(tmp_path / "ray.log")), runtime.private_ray(num_cpus=1):
        settings = ray.remote(lambda: (os.environ["RAY_USAGE_STATS_ENABLED"], ray.util.get_node_ip_address()))
        assert ray.get(settings.remote()) == ("0", "127.0.0.1")
        family = set(psutil.Process().children(recursive=True)) - other_children
        commands = " ".join(word for each in family for word in each.cmdline())
        sockets = [each for process in [psutil.Process(), *family] for each in process.net_connections()]
        daemons = [each for each in family if each.name() in ("raylet", "gcs_server")]
        for each, number in itertools.product(daemons, (signal.SIGUSR1, signal.SIGTERM)):
            each.send_signal(number)  # As Slurm does to every process of a job.
        assert psutil.wait_procs(daemons, timeout=1)[0] == []
        assert ray_internals.draining_nodes() == set()
        assert not ray_internals.has_autoscaler()
        check_the_trainer()

    listening = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}
    assert {ipaddress.ip_address(ip).is_loopback for ip in listening} == {True}
    assert "raylet" in commands
    assert "dashboard.py" not in commands
    assert (dict(os.environ), logger.handlers, logger.propagate) == before
    await_exit(family)


def test_a_head_that_cannot_start_gives_a_message(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "file"))
    with (
        pytest.raises(raynmt.TrainingError, match=r"Ray did not start.*Not a directory"),
        ray_internals.private_head(1),
    ):
        pass


@pytest.mark.shared_ray
def test_the_cpus_here_are_those_that_a_private_ray_gets():
    assert usable_cpus() == ray.cluster_resources()["CPU"]
