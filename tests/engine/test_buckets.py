"""The layout of the buckets, and what replicas ask of NCCL in a step. `test_equality` checks the results."""

import dataclasses
import itertools
import math
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist

from raynmt.engine import optimizers
from raynmt.engine.buckets import plan_buckets
from raynmt.engine.layout import Layout
from raynmt.engine.mesh import Mesh
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.parts import build_meta_part
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.base import is_hidden_matrix
from raynmt.models.spec import ModelSpec
from tests.devices.test_cuda_path import BATCH, LSTM, SHALLOW
from tests.engine.test_equality import FROZEN
from tests.support.fake_cuda import GPU, fake_gpu
from tests.support.model_shapes import MARIAN
from tests.support.ranks import on_ranks

BASE = ModelSpec("transformer", 32_000, 32_000, 6, 6, 512, 2048, 8, "all")


@pytest.mark.parametrize("replicas", [1, 2, 7, 64])
@pytest.mark.parametrize("spec", [BASE, MARIAN, FROZEN, LSTM], ids=["base", "marian", "frozen", "lstm"])
def test_each_trained_row_lies_in_the_segment_of_the_one_replica_that_updates_it(spec, replicas):
    model = build_meta_part(spec, Layout(), 0)
    trained = {name: x for name, x in model.named_parameters() if x.requires_grad}
    rows_found = {name: [] for name in trained}
    for bucket in plan_buckets(model, replicas):
        assert len(bucket.shards) == replicas
        for replica, shard in enumerate(bucket.shards):
            bounds = []
            for name, rows in shard.items():
                assert len(rows) == len(trained[name]) or not is_hidden_matrix(name, trained[name])
                assert bucket.offsets[name] % 8 == 0
                rows_found[name] += rows
                bounds += [bucket.offsets[name] + row * trained[name][0].numel() for row in (rows.start, rows.stop)]
            bounds = [replica * bucket.segment_size, *bounds, (replica + 1) * bucket.segment_size]
            assert bounds == sorted(bounds)
    assert rows_found == {name: list(range(len(x))) for name, x in trained.items()}


@pytest.mark.parametrize("replicas", [2, 3, 4, 8])
def test_base_has_a_few_buckets_with_little_padding(replicas):
    model = build_meta_part(BASE, Layout(), 0)
    buckets = plan_buckets(model, replicas)
    assert 3 <= len(buckets) <= 7
    assert sum(bucket.size for bucket in buckets) < 1.04 * sum(x.numel() for x in model.parameters())


def watch_a_step(mesh):
    """The collectives, Muon's iterations and the host's waits in one step, with repeats merged."""
    settings = EngineSettings(OptimizerSettings("muon"), precision="bfloat16", bfloat16_traffic=True)
    with fake_gpu() as gpu:
        engine = Engine(SHALLOW, settings, Mesh(mesh.layout, mesh.rank, GPU, "nccl"))

        def noted(owner, name):
            function = getattr(owner, name)

            def call(tensor, *arguments, **keywords):
                gpu.waits.append(f"{name} {str(tensor.dtype).removeprefix('torch.')}")
                return function(tensor, *arguments, **keywords)

            return mock.patch.object(owner, name, call)

        gpu.waits.clear()
        with (
            noted(dist, "reduce_scatter_single"),
            noted(dist, "all_gather_single"),
            noted(dist, "all_reduce"),
            noted(optimizers, "orthogonalize"),
        ):
            engine.start_step(BATCH, 0, 0.01)
    return [event for event, _ in itertools.groupby(gpu.waits)]


def test_a_step_over_nccl_never_waits_sends_exact_weights_and_gathers_the_table_during_muon():
    for events in on_ranks(Layout(2), watch_a_step):
        assert events == [
            "reduce_scatter_single bfloat16",
            "all_reduce float32",  # The loss and the norm.
            "all_gather_single float32",
            "orthogonalize float32",
            "all_gather_single float32",
        ]


def train_through_a_fault(mesh, precision):
    """The weights and their average after three steps, of which the second is not finite on one replica alone."""
    optimizer = OptimizerSettings("muon", average_decay=0.9)
    engine = Engine(SHALLOW, EngineSettings(optimizer, precision=precision, clip_norm=0.1), mesh)
    faulty = dataclasses.replace(BATCH, weights=np.array([1, math.nan, 1]))
    results = [engine.step(batch, step, 0.01) for step, batch in enumerate([BATCH, faulty, BATCH])]
    assert [result.applied for result in results] == [True, False, True]
    with engine.averaged_weights():
        average = torch.cat([x.detach().flatten() for x in engine.parameters.values()])
    weights = torch.cat([x.detach().flatten() for x in engine.parameters.values()])
    return torch.stack([weights, average]).cpu().numpy()


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float16", 0.002)])
def test_replicas_over_nccl_skip_a_step_together_and_share_their_average(precision, tolerance):
    first, second = on_ranks(Layout(2), train_through_a_fault, precision, device="fake")
    assert (first == second).all()
    with fake_gpu():
        alone = train_through_a_fault(Mesh(Layout(), 0, GPU), precision)
    np.testing.assert_allclose(first, alone, rtol=0, atol=tolerance)
