"""What `finetune` chooses for models of real sizes, and what `--dry-run` then says. Their weights are sparse files."""

import dataclasses

import numpy as np
import pytest
import torch

import raynmt
from raynmt.cli.dry_run import describe
from raynmt.commands.config import load_resolved
from raynmt.engine.batching import Batch
from raynmt.engine.step import Engine
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.lora_spec import LoraSpec
from raynmt.models.ragged import Ragged
from raynmt.training.planning import finetune, speed
from raynmt.training.planning.corpus_size import TextSize
from raynmt.training.planning.fitting import Devices
from raynmt.training.planning.memory import activation_bytes, footprint
from tests.engine.test_step import ALONE
from tests.support import runs
from tests.support.large_models import large_model
from tests.support.model_shapes import GEMMA, LLAMA
from tests.support.tensor_memory import saved_for_backward
from tests.training.planning.test_dry_run import workload


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return large_model("llama-2-7b", tmp_path_factory.mktemp("llama"))


def chosen(keys, devices):
    return load_resolved("finetune", keys, find_devices=lambda parallel: devices)


@pytest.mark.parametrize("lora", [None, LoraSpec(4, 8.0)], ids=["all weights", "lora"])
@pytest.mark.parametrize("shape", [LLAMA, GEMMA], ids=["llama", "gemma"])
def test_the_estimate_counts_what_a_language_model_holds_and_saves(shape, lora):
    sizes = {"width": 64, "inner": 256, "heads": 4, "head_width": 16, "attention_soft_cap": None, "local_layers": ()}
    work = workload(dataclasses.replace(shape, lora=lora, **sizes))
    work = dataclasses.replace(work, settings=dataclasses.replace(work.settings, base_dtype=torch.bfloat16))
    engine, side = Engine(work.spec, work.settings, ALONE), Ragged(np.full(64 * 15, 7), np.full(64, 15))
    with saved_for_backward(engine.model) as saved:
        engine.step(Batch(side, side, np.ones(64)), 0, 0.01)
    by_formula = work.batch_tokens * sum(activation_bytes(work, layer) for layer in range(work.spec.layers))
    assert by_formula == pytest.approx(sum(saved), rel=0.15)

    held = [*engine.model.parameters(), *(each for slot in engine.optimizer.slots.values() for each in slot.values())]
    assert footprint(work, ALONE.layout, 0).state == sum(each.nbytes for each in [*held, engine.gradients.flat])
    assert speed.measure(work, threads=1).step_seconds(work.spec, 100) > 0


@pytest.mark.parametrize(("gpus", "gib", "rank"), [(1, 24, "auto"), (2, 12, "auto"), (4, 80, 0)])
def test_a_dry_run_names_a_layout_that_fits_a_model_of_7b(llama, gpus, gib, rank):
    keys = {"train.init_from": llama, "lora.rank": rank, "train.learning_rate": 1e-5}
    plan = raynmt.dry_run("finetune", keys, gpus=gpus, gpu_memory=gib)
    assert plan["fits"] == (gpus == 1)
    if not plan["fits"]:
        plan = raynmt.dry_run("finetune", keys | plan["suggestion"], gpus=gpus, gpu_memory=gib)
    assert plan["fits"]
    bytes_per_weight = 2**20 * sum(actor["memory_mib"] for actor in plan["actors"]) / plan["parameters"]
    assert bytes_per_weight >= 16 if rank == 0 else 2 < bytes_per_weight < 2.2


def test_if_nothing_fits_a_dry_run_names_more_gpus(llama):
    plan = raynmt.dry_run("finetune", {"train.init_from": llama}, gpus=1, gpu_memory=16)
    assert plan["suggestion"] is None
    assert any(line.startswith("It would fit 2 such GPUs with parallel.stages=2") for line in describe(plan))


def test_a_language_model_trains_all_weights_only_with_the_room_the_text_and_the_time(llama, monkeypatch):
    monkeypatch.setattr(TextSize, "of_files", lambda data: TextSize(10**6, 10**8))
    keys = {"train.init_from": llama, "data.train": "large.tmx", "train.learning_rate": 1e-5}
    roomy = Devices("cuda", 1, 400 * 1024)
    assert chosen(keys, roomy).lora.rank == 0
    assert chosen(keys, Devices("cuda", 1, 80 * 1024)).lora.rank == 16
    assert chosen(keys | {"lora.alpha": 8}, roomy).lora.rank == 16
    short = chosen(keys | {"train.max_minutes": 10, "model.dropout": 0.2}, roomy)
    assert (short.lora.rank, short.model.dropout) == (16, 0.2)


def test_another_model_keeps_the_recipes_settings_and_gets_lora_only_if_it_does_not_fit(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(finetune, "_SMALL_MODEL", 0)
    run, _ = runs.train(tmp_path, {"data.prepared": str(corpus.folder), "train.max_steps": 1})
    assert ModelFolder.open(run.model).spec.arch == "transformer"
    keys = {"train.init_from": str(run.model)}
    roomy, cramped = (chosen(keys, Devices("cpu", 1, mib)) for mib in (10_000, 100))
    assert (roomy.lora.rank, roomy.train.batch_tokens, roomy.train.valid_pairs) == (0, 1024, None)
    assert cramped.lora.rank == 16
    assert cramped.train.learning_rate > 10 * roomy.train.learning_rate
