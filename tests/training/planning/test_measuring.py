"""The recipe `auto` with real measurements, on this machine and on a Ray that is running already."""

import subprocess
import sys

import pytest
import ray

import raynmt
from raynmt.cluster import measuring
from raynmt.commands.config import load_resolved
from raynmt.config.loading import load_config
from tests.training.planning.test_auto import DEMO


@pytest.mark.cluster
def test_the_command_prints_its_choices_stores_them_and_keeps_them(tmp_path):
    keys = [f"{key}={value}" for key, value in DEMO.items()] + ["decode.beam=1", "parallel.cpus_per_actor=1"]

    def train(steps):
        command = [sys.executable, "-m", "raynmt", "train", "auto", *keys, f"train.max_steps={steps}"]
        ended = subprocess.run([*command, "--out", tmp_path / "run"], capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stderr
        return ended.stderr, load_config(tmp_path / "run/config.yaml")

    errors, stored = train(2)
    assert f"model.width={stored.model.width} " in errors
    assert f"train.learning_rate={stored.train.learning_rate} " in errors
    errors, resumed = train(3)
    assert f"keeps its stored vocab.size={stored.vocab.size} " in errors
    assert "Resuming after step 2" in errors
    assert resumed == load_config(stored, {"train.max_steps": 3})


@pytest.mark.shared_ray
def test_a_clusters_device_is_measured_in_a_task_that_waits_for_room(monkeypatch):
    monkeypatch.setattr(measuring, "threads_here", lambda _: pytest.fail("This process was measured."))
    chosen = load_resolved("auto", DEMO)
    assert chosen.model.width < load_config("base").model.width  # The demo's corpus is tiny, however fast the device.
    all_cpus = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    try:
        ray.get(all_cpus.ready())
        with pytest.raises(raynmt.TrainingError, match="whether it has a free one"):
            load_resolved("auto", DEMO | {"parallel.wait_minutes": 0.01})
    finally:
        ray.util.remove_placement_group(all_cpus)
