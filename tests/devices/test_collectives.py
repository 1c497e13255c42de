"""Where the collectives listen, which backend the tests use, and what a hang under NCCL comes to."""

import os
import threading
from datetime import timedelta
from types import SimpleNamespace

import psutil
import pytest
import torch

from raynmt.cluster import actor, hangs
from raynmt.cluster.placement import Placement
from raynmt.config.schema import ParallelConfig
from raynmt.devices.network import confine_collectives
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.training.worker import TrainStep, Validate
from tests.support.ranks import device_and_backend


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1"])
def test_on_a_private_ray_nccl_keeps_to_loopback_whatever_the_image_says(host):
    os.environ["NCCL_SOCKET_IFNAME"] = "eth0"
    confine_collectives(host)
    assert os.environ["NCCL_SOCKET_IFNAME"] in ("=lo", "=lo0")
    assert os.environ["NCCL_IB_DISABLE"] == "1"


def test_on_a_cluster_nccl_takes_the_nodes_interface_unless_the_user_names_one(monkeypatch):
    cards = {"docker0": "172.17.0.1", "ens5": "10.0.0.7"}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {k: [SimpleNamespace(address=v)] for k, v in cards.items()})
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    monkeypatch.delenv("NCCL_IB_DISABLE", raising=False)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "ib0")
    confine_collectives("10.0.0.7")
    assert (os.environ["NCCL_SOCKET_IFNAME"], os.environ["GLOO_SOCKET_IFNAME"]) == ("=ens5", "ib0")
    assert "NCCL_IB_DISABLE" not in os.environ


def test_the_layout_tests_use_nccl_where_each_rank_has_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert device_and_backend(Layout(1, 2, 0), 1, "cuda:0") == (torch.device("cuda:1"), "nccl")
    assert device_and_backend(Layout(1, 2, 1), 1, "cuda:0") == (torch.device("cuda:0"), "gloo")
    assert device_and_backend(Layout(1, 2, 0), 1, "cpu") == (torch.device("cpu"), "gloo")


def test_a_rank_that_is_stuck_under_nccl_reports_a_hang_before_nccl_would_end_it(monkeypatch):
    """The mesh has no groups here. A wait on an event stands in for the wait for the GPU."""
    seen = {}

    def make_mesh(mesh, layout, rank, device, backend, timeout, long_timeout):
        mesh.layout = Layout()
        seen.update(device=device, backend=backend, timeout=timeout)

    monkeypatch.setattr(Mesh, "__init__", make_mesh)
    monkeypatch.setattr(actor, "_init_process_group", lambda *arguments: None)
    monkeypatch.setattr(actor, "choose_device", torch.device)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,4,6")
    monkeypatch.setattr(hangs, "_POLL_SECONDS", 0.01)
    job = SimpleNamespace(config=SimpleNamespace(parallel=ParallelConfig(stages=3, timeout_minutes=0.001)))
    placement = Placement(1, {"CPU": 1, "GPU": 1}, ["a", "b", "b"], ["0", "6", "2"])
    errors, reported = [], threading.Event()

    with actor._joining(job, placement, 1, lambda error: (errors.append(error), reported.set()), None) as mesh:
        assert (seen["device"], seen["backend"]) == (torch.device("cuda:2"), "nccl")
        assert seen["timeout"] > timedelta(minutes=job.config.parallel.validation_timeout_minutes)
        mesh.broadcast_object(Validate())
        assert not reported.wait(0.2)
        mesh.broadcast_object(TrainStep(None, 0, 0.0))
        assert reported.wait(30)
    assert "stage 1 timed out waiting" in str(errors[0])
    assert "parallel.timeout_minutes" in str(errors[0])
