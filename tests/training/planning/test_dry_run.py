"""`--dry-run`. `benchmarks/training/memory.py` compares its peaks with those of real processes."""

import dataclasses
import itertools
import math
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch

import raynmt
from raynmt.cli.dry_run import describe
from raynmt.config.loading import load_config
from raynmt.data.corpus import PreparedCorpus
from raynmt.devices.allocator import peak_mib
from raynmt.engine.batching import Batch
from raynmt.engine.layout import Layout
from raynmt.engine.optimizers import OptimizerSettings
from raynmt.engine.step import Engine, EngineSettings
from raynmt.models.precision import Precision
from raynmt.models.ragged import Ragged
from raynmt.models.spec import ModelSpec
from raynmt.storage.location import Location
from raynmt.training import worker
from raynmt.training.planning import speed
from raynmt.training.planning.memory import Workload, activation_bytes, footprint
from tests.engine.test_step import ALONE
from tests.support.model_shapes import MARIAN, NLLB, T5
from tests.support.ranks import on_ranks
from tests.support.tensor_memory import saved_for_backward

CPU = torch.device("cpu")
PLAIN = ModelSpec("transformer", 50, 50, 2, 2, width=32, inner=128, heads=2, tie="all", dropout=0.1)
LIKE_T5 = dataclasses.replace(
    PLAIN, positions="relative", norm_kind="rms", gated_feed_forward=True, activation="gelu", scale_attention=False
)
SETTINGS = EngineSettings(OptimizerSettings("muon", average_decay=0.9))
HUGE = {"model.width": 2048, "model.inner": 8192, "model.encoder_layers": 8, "model.decoder_layers": 8}


def workload(spec, precision="float32"):
    settings = dataclasses.replace(SETTINGS, precision=precision)
    return Workload(spec, settings, CPU, Precision.named(precision, CPU), 1024, 16, 10, 1)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("spec", [PLAIN, LIKE_T5], ids=["plain", "t5"])
def test_the_formula_for_activations_counts_what_autograd_saves(spec, precision):
    work, side = workload(spec, precision), Ragged(np.full(64 * 15, 7), np.full(64, 15))
    engine = Engine(spec, work.settings, ALONE)
    with saved_for_backward(engine.model) as sizes:
        engine.step(Batch(side, side, np.ones(64)), 0, 0.01)
    by_formula = work.batch_tokens * sum(activation_bytes(work, layer) for layer in range(spec.layers))
    assert by_formula == pytest.approx(sum(sizes), rel=0.2)  # The embeddings and the last norms are left out of it.


def bytes_of_state(mesh):
    engine = Engine(PLAIN, SETTINGS, mesh)
    slots = [tensor for slot in engine.optimizer.slots.values() for tensor in slot.values()]
    return sum(each.nbytes + each.grad.nbytes for each in engine.model.parameters()) + sum(x.nbytes for x in slots)


def test_the_state_of_each_rank_is_exact():
    layout = Layout(2, 1, 1)
    assert [footprint(workload(PLAIN), layout, rank).state for rank in range(4)] == on_ranks(layout, bytes_of_state)


def test_the_suggestion_gives_up_speed_only_as_memory_demands_and_then_fits():
    """The GPUs shrink from twice the estimated peak until nothing fits, so no threshold depends on the estimate."""
    keys, concessions = HUGE | {"train.batch_tokens": 131072, "train.micro_batch_tokens": 16384}, []
    gib = 2 * raynmt.dry_run("base", keys, gpus=4, gpu_memory=1000)["actors"][0]["peak_mib"] / 1024
    while (plan := raynmt.dry_run("base", keys, gpus=4, gpu_memory=gib))["suggestion"] is not None:
        assert plan["fits"] == (not plan["suggestion"])
        followed = raynmt.dry_run("base", keys | plan["suggestion"], gpus=4, gpu_memory=gib)
        assert followed["fits"] and followed["suggestion"] == {}
        assert len(followed["actors"]) <= 4 and max(actor["peak_mib"] for actor in followed["actors"]) < 1024 * gib
        concessions.append(plan["suggestion"])
        gib *= 0.9

    changed_keys = [names for names, _ in itertools.groupby(map(set, concessions))]
    assert changed_keys[:2] == [set(), {"train.micro_batch_tokens"}]
    assert {"train.micro_batch_tokens", "parallel.stages"} in changed_keys
    assert {"train.micro_batch_tokens", "train.activation_checkpointing", "parallel.stages"} in changed_keys
    costs = [
        (
            each.get("parallel.stages", 1) + each.get("parallel.softmax_shards", 0),
            each.get("train.activation_checkpointing", False),
        )
        for each in concessions
    ]
    assert costs == sorted(costs)  # More ranks in a replica cost most, and checkpointing comes next.


def test_base_takes_one_micro_batch_on_a_large_gpu_and_fits_a_small_one_unasked():
    def plan(gib, keys=None):
        return raynmt.dry_run("base", keys, gpus=1, gpu_memory=gib)

    assert plan(80)["actors"] == plan(80, {"train.micro_batch_tokens": 10**6})["actors"]
    assert plan(16)["actors"][0]["peak_mib"] < plan(80)["actors"][0]["peak_mib"]
    for small in (plan(16), plan(16, {"train.precision": "float32"}), plan(4)):
        assert (small["fits"], small["suggestion"]) == (True, {})


def micro_batch_tokens_on_unequal_gpus(mesh, corpus):
    job, found = mock.Mock(config=load_config("base"), corpus=corpus), []
    for gib in (80, 8 if mesh.rank else 80):
        with mock.patch.object(torch.cuda, "get_device_properties", return_value=mock.Mock(total_memory=gib << 30)):
            found.append(worker._settings_on(mesh, job, PLAIN).micro_batch_tokens)
    return found


def test_all_actors_take_the_micro_batch_that_fits_the_smallest_gpu(corpus):
    first, second = on_ranks(Layout(2), micro_batch_tokens_on_unequal_gpus, corpus, device="fake")
    assert first == second
    assert first[0] > load_config("base").train.batch_tokens > first[1]


def test_a_model_that_fits_nowhere_gets_no_suggestion():
    plan = raynmt.dry_run("base", HUGE, gpus=2, gpu_memory=2)
    assert (plan["fits"], plan["suggestion"]) == (False, None)


@pytest.mark.parametrize(
    "devices", [{"gpus": 2}, {"gpu_memory": 8}, {"gpus": 0, "gpu_memory": 8}, {"gpus_per_node": 4}]
)
def test_half_a_description_of_the_gpus_is_refused(devices):
    with pytest.raises(raynmt.InputError, match="--gpus 8 --gpu-memory 24"):
        raynmt.dry_run("base", **devices)


def test_an_actors_measured_peak_is_not_that_of_the_program_that_started_it():
    script = "from raynmt.devices.allocator import peak_mib; print(peak_mib())"
    assert 0 < int(subprocess.check_output([sys.executable, "-c", script])) < peak_mib() / 2  # This one has torch.


def test_the_time_follows_from_the_measured_speed_the_model_and_the_layout(monkeypatch, prepared):
    tiny = {"train.max_steps": 1000, "parallel.device": "cpu"}
    measured = speed.Speed(
        load_config("tiny").model.spec(4000, 4000), "muon", token_seconds=1e-4, update_seconds=0.0452
    )
    monkeypatch.setattr(speed, "measure", lambda work, threads: measured)

    def duration(keys):
        return raynmt.dry_run("tiny", tiny | keys)["duration"]

    assert duration({}) == {"steps": 1000, "seconds": 250, "tokens_per_second": 8192, "max_minutes": 10}
    assert duration({"parallel.stages": 2})["seconds"] == 312.5
    assert duration({"vocab.size": 4000 + 11_168})["seconds"] == 454.8  # Twice the work for each token.
    assert duration({"train.max_steps": None}) is None
    assert duration({"train.max_steps": None, "train.max_epochs": 2}) is None
    tokens = PreparedCorpus.open(Location.of(prepared["data.prepared"])).manifest.target_tokens
    assert duration(prepared | {"train.max_epochs": 2})["steps"] == math.ceil(2 * tokens / 2048)
    assert raynmt.dry_run("tiny", tiny, gpus=1, gpu_memory=8)["duration"] is None

    lines = list(describe(raynmt.dry_run("tiny", tiny | {"train.max_steps": 36_000})))
    assert lines[-3].startswith("Time: about 2.5 hours for 36,000 steps on this machine, at 8,192 target tokens/s")
    assert lines[-2].startswith("train.max_minutes=10 would end it sooner")


@pytest.mark.parametrize("spec", [MARIAN, NLLB, T5, ModelSpec("lstm", 90_000, 9000, 3, 3, 1001, 0, 0, "none")])
def test_any_model_can_be_measured_and_leaves_no_trace(spec, monkeypatch):
    monkeypatch.setattr(speed, "_SECONDS", 0)
    work = dataclasses.replace(workload(spec), batch_tokens=50)
    threads, random_state = torch.get_num_threads(), torch.get_rng_state()
    found = speed.measure(work, threads=1)
    assert found.spec.width <= 384
    assert found.step_seconds(spec, 100) > found.step_seconds(spec, 0) > 0
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == (threads, random_state.tolist())
