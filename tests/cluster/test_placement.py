import logging
import subprocess
import sys

import pytest
import ray
import torch

import raynmt
from raynmt.config.schema import ParallelConfig
from raynmt.errors import InputError, TrainingError
from tests.support import clusters, runs

pytestmark = pytest.mark.ray

WAIT_FOR_THREE_ACTORS = """
import ray
from raynmt.cluster.reservations import Reservations
from raynmt.config.schema import ParallelConfig

ray.init()
placement = Reservations(ParallelConfig(stages=3, wait_minutes=2)).wait(lambda: print("waiting", flush=True))
print(placement.demand)
"""


@pytest.mark.shared_ray
def test_a_run_says_what_it_waits_for_and_gives_up(caplog):
    from raynmt.cluster.reservations import Reservations

    caplog.set_level(logging.INFO, "raynmt")
    cpus = int(ray.cluster_resources()["CPU"])
    parallel = ParallelConfig(replicas=cpus + 1, cpus_per_actor=1, wait_minutes=0.08)
    with pytest.raises(TrainingError, match=r"raise parallel\.wait_minutes"):
        Reservations(parallel).wait(lambda: False)
    assert f"Waiting for nodes for {cpus + 1} actors of 1 CPU each; {cpus} have room" in caplog.text


@pytest.mark.cluster
@clusters.ONE_AT_A_TIME
def test_actors_share_the_cores_of_a_node_that_joins_while_they_wait(tmp_path):
    with clusters.head(clusters.private_environment(tmp_path), tmp_path / "head.log", cpus=0) as cluster_env:
        command = [sys.executable, "-c", WAIT_FOR_THREE_ACTORS]
        with subprocess.Popen(command, env=cluster_env, stdout=subprocess.PIPE, text=True) as process:
            assert "waiting\n" in process.stdout
            with clusters.worker(cluster_env, tmp_path / "worker.log", cpus=2):
                assert process.stdout.read().splitlines()[-1] == "{'CPU': 0.66}"


def test_a_layout_is_feasible_if_an_autoscaler_may_add_the_nodes(monkeypatch):
    from raynmt.cluster import placement, runtime

    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "i-0123")
    with runtime.private_ray(num_cpus=1):
        placement.check_feasible(ParallelConfig(replicas=64, device="cuda"))
        assert placement.actor_demand(ParallelConfig(replicas=2), False, [{"CPU": 1}]) == {"CPU": 1}


@pytest.fixture
def declared_gpus(monkeypatch):
    """A Ray that shows two GPUs, as it does for Apple's, or for cards that torch cannot drive."""
    from raynmt.cluster import runtime

    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    with runtime.private_ray(num_cpus=2):
        assert ray.cluster_resources()["GPU"] == 2
        yield


@pytest.mark.cluster
@pytest.mark.skipif(torch.cuda.device_count() > 5, reason="the declared GPUs exist")
def test_gpus_are_skipped_if_torch_cannot_use_them_and_are_otherwise_reserved(
    declared_gpus, transformer, prepared, tmp_path, caplog, monkeypatch
):
    from ray.util.placement_group import placement_group

    from raynmt.cluster import gpus, placement
    from raynmt.cluster.reservations import Reservations

    cause = r"device cuda cannot be used\. Node 127\.0\.0\.1: .*(CUDA|GPU)"
    keys, text = runs.SMALL | {"parallel.device": "cuda"}, ["The cat sees a dog."]
    (tmp_path / "text").write_text("The cat sees a dog.\n")
    synthetic = {"data.train": {"source": str(tmp_path / "text"), "translate_with": transformer}}
    for function, data in [(raynmt.train, prepared), (raynmt.sweep, prepared), (raynmt.prepare, synthetic)]:
        with pytest.raises(InputError, match=cause + ".*parallel.device=cpu$"):
            function("demo", keys | data, out=tmp_path / function.__name__)
    with pytest.raises(InputError, match=cause + ".*--device cpu$"):
        raynmt.translate(transformer, text, actors=1, device="cuda")

    assert placement.lone_actor_demand(ParallelConfig(replicas="auto")) == {"CPU": 2}
    reservations = Reservations(ParallelConfig(stages=2))
    assert reservations.wait(lambda: False).demand == {"CPU": 1}
    reservations.release()
    assert raynmt.translate(transformer, text, actors=1) == raynmt.translate(transformer, text, device="cpu")
    assert caplog.text.count("Using CPUs, since torch cannot use the GPUs that Ray shows. Node 127.0.0.1: ") == 1

    # Now torch can use them. A run reserves its GPUs until it ends, and its ranks get those.
    monkeypatch.setattr(gpus, "_problems", {})
    monkeypatch.setattr(gpus, "_ask_torch", lambda count: None)
    first, second = Reservations(ParallelConfig(stages=2, actors_per_gpu=2)), Reservations(ParallelConfig())
    shared, whole = first.wait(lambda: False), second.wait(lambda: False)
    assert shared.gpu_ids + whole.gpu_ids in (["5", "5", "7"], ["7", "7", "5"])

    competing_job = placement_group([{"GPU": 1}])
    assert not competing_job.wait(1)
    first.release()
    assert competing_job.wait(30)


@pytest.mark.cluster
@clusters.ONE_AT_A_TIME
def test_replicas_avoid_a_node_whose_gpus_do_not_work(tmp_path):
    script = """
import ray
from raynmt.cluster import gpus
from raynmt.cluster.reservations import Reservations
from raynmt.config.schema import ParallelConfig

ray.init()
gpus._ask_torch = lambda count: "An old driver." if count == 2 else None
placement = Reservations(ParallelConfig(replicas="auto")).wait(lambda: False)
print([node["Resources"]["GPU"] for node in ray.nodes() if node["NodeID"] in placement.nodes], placement.replicas)
"""
    environment = clusters.private_environment(tmp_path)
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    with (
        clusters.head(environment | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 2}'}, tmp_path / "head.log", 2) as cluster_env,
        clusters.worker(cluster_env | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}, tmp_path / "worker.log", cpus=1),
    ):
        result = subprocess.run([sys.executable, "-c", script], env=cluster_env, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1:] == ["[1.0] 1"], result.stderr
    assert "A node's GPUs are left out. Node 127.0.0.2: An old driver." in result.stderr
