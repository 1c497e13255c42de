"""The estimate of how many GPUs pay. Its constants are assumed, so these tests check its arithmetic and its advice."""

import dataclasses
from unittest import mock

import pytest
import torch.distributed as dist

import raynmt
from raynmt.cli.dry_run import describe
from raynmt.config.loading import load_config
from raynmt.engine.layout import Layout
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.training.planning import speed
from raynmt.training.planning.communication import Link, estimate_communication
from raynmt.training.planning.dry_run import plan_run
from raynmt.training.planning.fitting import Devices
from tests.devices.test_cuda_path import BATCH, SHALLOW
from tests.engine.test_buckets import BASE
from tests.support.ranks import on_ranks

MUON = EngineSettings(OptimizerSettings("muon"), precision="float32")
VARIANTS = [MUON, dataclasses.replace(MUON, bfloat16_traffic=True), dataclasses.replace(MUON, shard_optimizer=False)]


def calls_and_bytes_of_a_step(mesh):
    """Between two GPUs, an all-reduce sends its whole tensor, and the other collectives half of it."""
    found = []
    for settings in VARIANTS:
        engine = Engine(SHALLOW, settings, mesh)
        with (
            mock.patch.object(dist, "reduce_scatter_single", wraps=dist.reduce_scatter_single) as scatter,
            mock.patch.object(dist, "all_gather_single", wraps=dist.all_gather_single) as gather,
            mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as reduce,
        ):
            engine.step(BATCH, 0, 0.01)
        sent = [call.args[0] for call in scatter.call_args_list + reduce.call_args_list]
        sent += [call.args[1] for call in gather.call_args_list]
        found.append((len(sent), sum(tensor.nbytes for tensor in sent if len(tensor) > 2)))  # Not the loss and norm.
    return found


def test_the_estimate_counts_the_calls_and_bytes_of_a_real_step():
    real, _ = on_ranks(Layout(2), calls_and_bytes_of_a_step, device="fake")
    for settings, expected in zip(VARIANTS, real, strict=True):
        parts = vars(estimate_communication(SHALLOW, settings, 2, Link(1e9, 0), 0, 0)).values()
        assert (sum(each.calls for each in parts), sum(each.sent_bytes for each in parts)) == expected


def test_the_backward_pass_and_muon_hide_only_what_is_ready_while_they_run():
    def unhidden_bytes(seconds):
        found = estimate_communication(BASE, MUON, 2, Link(1e9, 0), seconds, seconds)
        return [1e9 * each.unhidden_seconds for each in (found.gradients, found.weights)]

    half_the_table, half_the_layers = 4 * 32_000 * 512 / 2, 4 * sum(BASE.layer_work) / 2
    assert unhidden_bytes(0) == pytest.approx([half_the_table + half_the_layers] * 2, rel=0.01)
    gradients, weights = unhidden_bytes(100)
    assert half_the_table < gradients < half_the_table + half_the_layers / 4  # The last bucket and the embedding.
    assert weights == pytest.approx(half_the_layers, rel=0.01)


def plan(recipe, gpus, keys=None, per_node=None):
    return raynmt.dry_run(recipe, keys, gpus=gpus, gpu_memory=80, gpus_per_node=per_node)


@pytest.mark.parametrize(("recipe", "gpus", "per_node"), [("base", 16, 8), ("base", 4, 1), ("tiny", 2, 8)])
def test_gpus_that_do_not_pay_do_with_the_remedy_and_not_with_half_its_batch(recipe, gpus, per_node):
    before = plan(recipe, gpus, per_node=per_node)["scaling"]
    assert before["useful_gpus"] < gpus == before["more_gpus"]
    after = plan(recipe, gpus, before["remedy"], per_node)["scaling"]
    assert (after["useful_gpus"] or gpus) >= gpus
    assert before["speed_up"] < after["speed_up"] < gpus
    halved = before["remedy"] | {"train.batch_tokens": before["remedy"]["train.batch_tokens"] // 2}
    assert plan(recipe, gpus, halved, per_node)["scaling"]["useful_gpus"] < gpus


def test_a_dry_run_says_what_pays_and_suggests_no_replicas_that_do_not():
    text = "\n".join(describe(plan("base", 8)))
    assert "as an estimate for H100s" in text and "times as fast as 1 GPU." in text
    assert "Beyond 8 GPUs, another node does not pay" in text and "16 GPUs would pay with train.batch_tokens=" in text
    assert "Beyond 1 GPU, another GPU does not pay" in "\n".join(describe(plan("tiny", 8)))
    assert "would still pay" in "\n".join(describe(plan("base", 2, {"train.batch_tokens": 2**23})))
    assert plan("tiny", 8)["suggestion"] == {}
    assert plan("base", 8, {"parallel.replicas": 1})["suggestion"] == {"parallel.replicas": 8}
    with pytest.raises(raynmt.InputError, match="--gpus-per-node must be at least 1"):
        plan("base", 8, per_node=0)


def test_the_duration_on_gpus_includes_their_communication(monkeypatch):
    monkeypatch.setattr(speed, "measure", lambda work, threads: speed.Speed(work.spec, "muon", 1e-5, 0.02))

    def seconds(gpus, per_node=8):
        return plan_run(load_config("base"), Devices("cuda", gpus, 80 * 1024, per_node), threads=1).duration.seconds

    assert seconds(1) == pytest.approx(50_000 * (32_768e-5 + 0.02), rel=0.01)
    assert seconds(1) / 8 < seconds(8) < seconds(8, per_node=4) < seconds(1)
