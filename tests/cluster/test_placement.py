import logging
import subprocess
import sys

import pytest

from raynmt.config.schema import ParallelConfig
from raynmt.errors import TrainingError
from tests.support import clusters

pytestmark = pytest.mark.ray

WAIT_FOR_THREE_ACTORS = """
import ray
from raynmt.cluster.placement import Reservations
from raynmt.config.schema import ParallelConfig

ray.init()
placement = Reservations(ParallelConfig(stages=3, wait_minutes=2)).wait(lambda: print("waiting", flush=True))
print(placement.demand)
"""


def test_a_run_says_what_it_waits_for_and_gives_up(caplog):
    from raynmt.cluster import runtime
    from raynmt.cluster.placement import Reservations

    caplog.set_level(logging.INFO, "raynmt")
    parallel = ParallelConfig(replicas=2, cpus_per_actor=1, wait_minutes=0.08)
    with runtime.private_ray(num_cpus=1), pytest.raises(TrainingError, match=r"raise parallel\.wait_minutes"):
        Reservations(parallel).wait(lambda: False)
    assert "Waiting for nodes for 2 actors of 1 CPU each; 1 have room" in caplog.text


def test_actors_share_the_cores_of_a_node_that_joins_while_they_wait(tmp_path):
    with clusters.head(clusters.private_environment(tmp_path), tmp_path / "head.log", cpus=0) as joining:
        command = [sys.executable, "-c", WAIT_FOR_THREE_ACTORS]
        with subprocess.Popen(command, env=joining, stdout=subprocess.PIPE, text=True) as process:
            assert "waiting\n" in process.stdout
            with clusters.worker(joining, tmp_path / "worker.log", cpus=2):
                assert process.stdout.read().splitlines()[-1] == "{'CPU': 0.66}"


def test_a_cluster_that_a_launcher_manages_may_bring_what_it_lacks(monkeypatch):
    from raynmt.cluster import placement, runtime

    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "i-0123")
    with runtime.private_ray(num_cpus=1):
        placement.check_feasible(ParallelConfig(replicas=64, device="cuda"))
        assert placement.actor_demand(ParallelConfig(replicas=2), False, [{"CPU": 1}]) == {"CPU": 1}
