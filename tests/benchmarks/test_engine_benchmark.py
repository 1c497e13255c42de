"""The GPU benchmark's own code, at a size that any CPU runs."""

import dataclasses
import math
import subprocess
import sys

import pytest
import torch

from benchmarks import engine
from raynmt.config.loading import load_config
from tests.support.clusters import ROOT


@pytest.mark.parametrize("name", ["base", "sutskever2014"])
def test_both_loops_run_the_recipes_shape(name):
    spec, kind, smoothing, _ = engine.WORKLOADS[name]
    config = load_config(name)
    assert (spec.layers, spec.width, spec.source_vocab) == (
        config.model.spec(1, 1).layers,
        config.model.width,
        config.vocab.size,
    )
    small = dataclasses.replace(spec, source_vocab=50, target_vocab=50, width=16, inner=32)
    found = engine.measure((small, kind, smoothing, 100), torch.device("cpu"), steps=2)
    assert [found[loop]["loss"] for loop in ("raynmt", "plain")] == pytest.approx([math.log(50)] * 2, rel=0.25)


def test_operations_are_six_for_each_weight_and_token():
    spec = engine.WORKLOADS["base"][0]
    (batch,) = engine.make_batches(spec, 100, 1)
    reading, writing = 6 * (4 + 8 + 2) * 512**2, 6 * (4 + 8 + 2) * 512**2 + 32_000 * 512
    assert engine.operations(spec, batch) == 6 * (
        reading * (len(batch.source.values) + len(batch)) + writing * batch.tokens
    )


def test_it_imports_on_a_machine_that_has_only_torch():
    absent = "import sys; sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'pydantic', 'pyarrow', 'psutil', 'yaml']))"
    assert subprocess.run([sys.executable, "-c", f"{absent}; import benchmarks.engine"], cwd=ROOT).returncode == 0
