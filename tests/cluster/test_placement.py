import logging

import pytest

from raynmt.config.schema import ParallelConfig
from raynmt.errors import TrainingError

pytestmark = pytest.mark.ray


def test_a_run_says_what_it_waits_for_and_gives_up(caplog):
    from raynmt.cluster import runtime
    from raynmt.cluster.placement import Reservations

    caplog.set_level(logging.INFO, "raynmt")
    parallel = ParallelConfig(replicas=2, cpus_per_actor=1, wait_minutes=0.08)
    with runtime.private_ray(num_cpus=1), pytest.raises(TrainingError, match=r"raise parallel\.wait_minutes"):
        Reservations(parallel).wait(lambda: False)
    assert "Waiting for nodes for 2 actors of 1 CPU each; 1 have room" in caplog.text
