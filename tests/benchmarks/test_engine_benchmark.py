"""The GPU benchmark's own code, at a size that any CPU runs."""

import dataclasses
import math
import subprocess
import sys

import pytest
import torch

from benchmarks.engine import __main__ as engine
from benchmarks.engine import scaling
from raynmt.config.loading import load_config
from tests.support.clusters import ROOT


@pytest.mark.parametrize("name", ["base", "sutskever2014"])
def test_a_workload_has_its_recipes_shape_and_optimizer(name):
    workload, config = engine.WORKLOADS[name], load_config(name)
    assert workload.spec.layers == config.model.spec(1, 1).layers
    assert workload.spec.width == config.model.width
    assert workload.spec.source_vocab == config.vocab.size
    assert workload.optimizer == config.train.optimizer


def shrunk(name):
    workload = engine.WORKLOADS[name]
    sizes = {"source_vocab": 50, "target_vocab": 50, "width": 16, "inner": 32, "encoder_layers": 1, "decoder_layers": 1}
    return dataclasses.replace(workload, spec=dataclasses.replace(workload.spec, **sizes), batch_tokens=100)


@pytest.mark.parametrize("name", ["base", "base-adam", "sutskever2014"])
@pytest.mark.parametrize("loop", ["uncompiled", "plain"])
def test_both_loops_run(name, loop):
    workload, device = shrunk(name), torch.device("cpu")
    timing = engine.measure(engine.make_step(loop, workload, device), workload, device, steps=2)
    assert timing.loss == pytest.approx(math.log(50), rel=0.25)


def test_scaling_times_a_lone_replica_with_its_part_of_the_work(monkeypatch, capsys):
    monkeypatch.setitem(engine.WORKLOADS, "base", shrunk("base"))
    replica = scaling.lone_replica(engine.WORKLOADS["base"], 2, torch.device("cpu"), compiled=False)
    (batch,) = engine.make_batches(replica.model.spec, 100, [9])
    assert len(replica.optimizer.parameters["source_embedding"]) == 25
    assert replica.step(batch, 0, 0.0).loss == pytest.approx(math.log(50) / 2, rel=0.3)
    monkeypatch.setattr(sys, "argv", ["scaling", "--device", "cpu", "--replicas", "2", "--steps", "1"])
    scaling.main()
    assert "ms: 2 GPUs are " in capsys.readouterr().out


def test_operations_are_six_for_each_weight_and_token():
    spec = engine.WORKLOADS["base"].spec
    (batch,) = engine.make_batches(spec, 100, [20])
    reading, writing = 6 * (4 + 8 + 2) * 512**2, 6 * (4 + 8 + 2) * 512**2 + 32_000 * 512
    assert engine.operations(spec, [batch]) == 6 * (
        reading * (len(batch.source.values) + len(batch)) + writing * batch.tokens
    )


def test_it_imports_on_a_machine_that_has_only_torch():
    absent = "import sys; sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'pydantic', 'pyarrow', 'psutil', 'yaml']))"
    assert (
        subprocess.run([sys.executable, "-c", f"{absent}; import benchmarks.engine.scaling"], cwd=ROOT).returncode == 0
    )
