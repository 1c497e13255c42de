"""`raynmt check` passes on a sound machine, and each of its checks fails on a planted fault."""

import json
import os
import subprocess
import sys
import tomllib
from concurrent.futures import Future
from importlib.metadata import packages_distributions

import pytest
import torch

import raynmt
from raynmt.checking import nodes, processes, rank
from raynmt.checking.findings import Finding
from raynmt.checking.machine import Machine, survey
from raynmt.checking.processes import RankResult
from raynmt.engine import gradients, loss, optimizers
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.models import layers, lstm
from raynmt.models.attention import Attention
from raynmt.models.kernels import attention as attention_kernel
from raynmt.models.key_value_cache import KeyValueCache
from raynmt.storage.location import Location
from raynmt.training.tracking import reachability
from tests.support import clusters
from tests.support.ranks import on_ranks
from tests.support.refusing_mlflow import refusing_server

KERNELS = [f"{name} on cpu" for name in ("attention", "softmax", "LSTM", "beam search", "training", "repetition")]


def names(findings):
    return [finding["name"] for finding in findings]


def test_the_devices_are_checked_with_only_torch_and_numpy(tmp_path):
    required = tomllib.loads((clusters.ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    others = {each.partition(">")[0].partition("[")[0].lower() for each in required} - {"torch", "numpy"}
    blocked = {name for name, owners in packages_distributions().items() if others & set(map(str.lower, owners))}
    assert blocked >= {"ray", "mlflow", "pydantic", "typer", "pyarrow", "psutil", "safetensors"}
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({blocked!r}))\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(clusters.ROOT)])}
    assert subprocess.run([sys.executable, "-c", "import typer"], env=environment, capture_output=True).returncode

    command = [sys.executable, "-m", "raynmt.checking", "--device", "cpu", "--json"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["ok"] is True
    assert names(report["nodes"][0]["checks"]) == KERNELS
    layouts = ["layout 2 x 1 x 0", "layout 1 x 2 x 0", "layout 1 x 1 x 1"]
    assert names(report["checks"]) == ["rendezvous", "all-reduce", *layouts]


def sees_the_future(patch):
    attend, compiled = Attention._attend, attention_kernel.attend_to_self
    patch.setattr(Attention, "_attend", lambda *arguments, causal=False: attend(*arguments))
    patch.setattr(attention_kernel, "attend_to_self", lambda *arguments: compiled(*arguments[:-1], False))


def forgets_the_beams_parents(patch):
    select = KeyValueCache.select
    patch.setattr(KeyValueCache, "select", lambda cache, parents, *a, **k: select(cache, parents.sort()[0], *a, **k))


def draws_unseeded(patch):
    generator = torch.Generator()
    patch.setattr(layers.Dropout, "forward", lambda _, x: x + 1e-6 * torch.rand(x.shape, generator=generator))


def stalls_in_float32(patch):
    orthogonalize = optimizers.orthogonalize
    patch.setattr(
        optimizers, "orthogonalize", lambda x, dtype, steps: orthogonalize(x, dtype, steps) * (dtype == torch.float64)
    )


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        ("attention", sees_the_future),
        (
            "softmax",
            lambda patch: patch.setattr(loss, "add_to_rows", lambda total, rows, x: total.index_put_((rows,), x)),
        ),
        ("softmax", lambda patch: patch.setattr(loss, "add_to_rows", lambda total, *_: total.fill_(torch.nan))),
        ("LSTM", lambda patch: patch.setattr(lstm, "_CLOSED_GATE", 0)),
        ("LSTM", lambda patch: patch.delattr(lstm, "run_left_padded")),
        ("beam search", forgets_the_beams_parents),
        ("training", stalls_in_float32),
        ("repetition", draws_unseeded),
    ],
)
def test_a_faulty_kernel_fails_with_a_remedy(name, plant, monkeypatch):
    plant(monkeypatch)
    finding = {check.name: check for check in rank.kernel_checks(torch.device("cpu"))}[f"{name} on cpu"].finding()
    assert not finding.ok, finding
    assert finding.remedy


def check_a_faulty_group(mesh):
    """Each check gets the fault that concerns it."""
    faults = {
        "all-reduce": (Mesh, "all_reduce_world"),
        "layout 2 x 1 x 0": (Mesh, "start_reduce_scatter_replicas"),
        "layout 1 x 2 x 0": (gradients, "reduce_tied_gradients"),
    }
    findings = []
    for check in rank.group_checks(2, "gloo", lambda layout: Mesh(layout, mesh.rank, mesh.device)):
        if check.name in faults:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(*faults[check.name], lambda *arguments: lambda: None)
                findings.append(check.finding())
    return findings


def test_faulty_collectives_fail_with_a_remedy():
    findings = on_ranks(Layout(2), check_a_faulty_group)[0]
    assert [finding.detail[:7] for finding in findings] == ["the sum", "off by ", "off by "]
    assert all(not finding.ok and "GLOO_SOCKET_IFNAME" in finding.remedy for finding in findings)


@pytest.mark.parametrize(
    ("ending", "detail"),
    [
        ("os._exit(134)", "its process ended with code 134. It printed: NCCL WARN no shared memory"),
        ("time.sleep(60)", "it had not ended after 2 s. It printed: NCCL WARN no shared memory"),
    ],
)
def test_a_rank_that_crashes_or_hangs_fails_the_check_that_it_was_in(ending, detail, monkeypatch):
    begun = {
        "finding": vars(Finding("all-reduce", False, "", "A remedy.")),
        "is_collective": True,
        "is_finished": False,
    }
    lines = [json.dumps(begun), "NCCL WARN no shared memory", "Aborted"]
    script, popen = f"import os, time; print(*{lines!r}, sep='\\n', flush=True); {ending}", subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: popen([command[0], "-c", script], **options))
    (record,) = processes.run_ranks([processes.Assignment(0, 2, "cpu", "gloo", True, "", "", 0)], seconds=2)
    assert record.finding == Finding("all-reduce", False, detail, "A remedy.")


def node(gpus=0, problem=None, torch_version="2.13.0", assigned=None):
    """A node that answers without running anything, and adds the ranks that it is given to `assigned`."""

    def start(call):
        answer = Future()
        if call.func is survey:
            usable = [] if problem else [f"cuda:{index}" for index in range(gpus)]
            answer.set_result(Machine({"torch": torch_version}, [], usable, problem, bool(gpus)))
        else:
            ([] if assigned is None else assigned).extend(call.args[0])
            answer.set_result([RankResult(Finding("all-reduce", True, ""), True, True)])
        return answer

    return nodes.Node("10.0.0.1", gpus, start)


def test_each_gpu_of_a_cluster_gets_a_rank_on_nccl_and_a_lone_one_two_on_gloo():
    ranks = []
    head = node(problem="No CUDA.", torch_version="2.13.0+cpu", assigned=ranks)
    assert (
        nodes.check_nodes("cuda", [head, node(2, assigned=ranks), node(1, assigned=ranks)], "127.0.0.1").exit_code == 0
    )
    assert [(each.device, each.backend) for each in ranks] == [
        ("cuda:0", "nccl"),
        ("cuda:1", "nccl"),
        ("cuda:0", "nccl"),
    ]
    nodes.check_nodes("auto", [node(1, assigned=ranks)], "127.0.0.1")
    assert [(each.backend, each.checks_kernels) for each in ranks[3:]] == [("gloo", True), ("gloo", False)]


@pytest.mark.parametrize(
    ("device", "cluster", "code", "text"),
    [
        ("auto", [node(1, "An old driver.")], 0, "ok     GPU: none is used. An old driver."),
        ("cuda", [node(1, "An old driver.")], 2, "FAILED GPU: cuda cannot be used\n         An old driver."),
        ("cuda", [node(1), node(1, "An old driver.")], 1, "An old driver."),
        ("cpu", [node(), node(torch_version="2.14.0")], 1, "the nodes have torch 2.13.0 and 2.14.0"),
        ("cpu", [node(), nodes.Node("10.0.0.2", 0, lambda call: Future())], 1, "node: there was no answer in time"),
    ],
)
def test_a_clusters_faults_are_named(device, cluster, code, text, monkeypatch):
    monkeypatch.setattr(nodes, "ANSWER_SECONDS", 0)
    report = nodes.check_nodes(device, cluster, "127.0.0.1")
    assert (report.exit_code, report.to_json()["ok"]) == (code, code == 0)
    assert text in report.describe(as_json=False)


def test_an_mlflow_database_is_judged_without_being_made(tmp_path):
    (tmp_path / "notes.db").write_text("Not a database, but long enough to be read as one.")
    passed = {
        name: reachability.reach({"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/{name}"}).ok
        for name in ("new/mlflow.db", "notes.db", "notes.db/mlflow.db")
    }
    assert passed == {"new/mlflow.db": True, "notes.db": False, "notes.db/mlflow.db": False}
    assert os.listdir(tmp_path) == ["notes.db"]


@pytest.mark.cluster
@clusters.ONE_AT_A_TIME
def test_two_nodes_are_checked_and_a_refusing_mlflow_fails(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    with (
        refusing_server() as (port, logins),
        clusters.head(clusters.private_environment(tmp_path), tmp_path / "head.log", cpus=0) as cluster_env,
        clusters.worker(cluster_env, tmp_path / "worker.log", cpus=1),
    ):
        environment = cluster_env | {"MLFLOW_TRACKING_URI": f"http://ada:hunter2@127.0.0.1:{port}"}
        command = [sys.executable, "-m", "raynmt", "check", "--device=cpu", "--json", f"--run-folder={shared}/new/run"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["ok"] is False
    assert [each["address"] for each in report["nodes"]] == ["127.0.0.2", "127.0.0.3"]
    assert [names(each["checks"]) for each in report["nodes"]] == 2 * [[*KERNELS, "run folder", "MLflow"]]
    findings = [*report["nodes"][0]["checks"], *report["nodes"][1]["checks"], *report["checks"]]
    assert names(each for each in findings if not each["ok"]) == ["MLflow"]
    assert len(report["checks"]) == 6
    assert logins == 2 * ["ada:hunter2"]
    assert "hunter2" not in result.stdout + result.stderr
    assert not os.listdir(shared)


def test_a_node_that_sees_another_disk_fails(tmp_path):
    from raynmt.cluster.checking import _probe_folder

    finding = _probe_folder(Location.of(tmp_path), Location.of(tmp_path / "marker"))
    assert (finding.ok, "a disk that all nodes mount" in finding.remedy) == (False, True)


def test_an_unknown_device_is_refused():
    with pytest.raises(raynmt.InputError, match="no device mps"):
        raynmt.check(device="mps")
