"""The rules of `train.auto`, given a device's speed. `benchmarks/auto.py` measures how good the choices are."""

import contextlib
import itertools
import logging

import pytest

import raynmt
from raynmt.cluster import measuring
from raynmt.commands.config import load_resolved
from raynmt.config.loading import flatten, load_config
from raynmt.training.planning import corpus_size
from raynmt.training.planning.auto import CHOSEN_KEYS, Chooser
from raynmt.training.planning.corpus_size import TextSize
from raynmt.training.planning.fitting import Devices
from raynmt.training.planning.speed import Hardware, Speed, token_work
from tests.support import runs

LAPTOP, GPU = 1.5e10, 1.5e13  # Multiply-adds of the forward pass, in a second of training.
SMALL, CAPTIONS, WEB = TextSize(3000, 54_000), TextSize(29_000, 500_000), TextSize(10**6, 3 * 10**7, is_whole=False)
DEMO = {"data.train": "demo:train", "data.source_lang": "en", "data.target_lang": "fr"}


def hardware(rate, kind="cpu", count=1, gib=24, measured=None):
    def measure(work):
        if measured is not None:
            measured.append(work.spec.width)
        return Speed(work.spec, "muon", token_work(work.spec) / rate, 0)

    return Hardware(Devices(kind, count, 1024 * gib), measure)


def choose(text, minutes, devices, keys=None):
    config = load_config("auto", {"train.max_minutes": minutes} | (keys or {}))
    return Chooser(config, keys or {}, text, None, devices).choose()


def test_more_time_brings_a_larger_model_and_batch_and_a_lower_rate():
    choices = [choose(WEB, minutes, hardware(LAPTOP)) for minutes in (0.001, 2, 10, 100, 10**3, 10**4, 10**6)]
    for shorter, longer in itertools.pairwise(choices):
        assert token_work(shorter.work.spec) <= token_work(longer.work.spec)
        assert shorter.config.train.batch_tokens <= longer.config.train.batch_tokens
        assert shorter.config.train.learning_rate >= longer.config.train.learning_rate
    assert choices[0].config.model.width < 128
    assert choices[-1].config.model == load_config("base").model


@pytest.mark.parametrize(("steps", "layers"), [(500, 1), (850, 2), (1400, 3)])
def test_the_size_is_the_one_that_was_measured_to_be_best_on_captions(steps, layers):
    assert choose(CAPTIONS, 600, hardware(LAPTOP), {"train.max_steps": steps}).config.model.encoder_layers == layers


def test_longer_sentences_need_more_tokens_for_a_larger_model():
    speeches = TextSize(200_000, 7_000_000)
    assert choose(speeches, 600, hardware(LAPTOP), {"train.max_steps": 1800}).config.model.encoder_layers == 2


def test_a_small_corpus_keeps_the_model_small_and_gets_regularised():
    brief, long = (choose(CAPTIONS, minutes, hardware(LAPTOP)).config for minutes in (2, 600))
    assert (brief.model.dropout, brief.train.subword_sampling) == (0, 0)
    assert long.model.dropout == 0.3
    assert long.train.subword_sampling > 0
    assert long.model.width <= 192
    assert choose(SMALL, 600, hardware(LAPTOP)).config.vocab.size == 3000


def test_gpus_are_used_as_far_as_the_batch_can_keep_them_busy():
    measured = []
    large = choose(WEB, 600, hardware(GPU, "cuda", count=8, measured=measured)).config
    assert (large.parallel.replicas, large.parallel.max_replicas, large.model.width) == ("auto", 8, 512)
    assert measured == [128, 512]
    assert choose(CAPTIONS, 0.01, hardware(GPU, "cuda", count=8)).config.parallel.replicas == 1
    cramped = choose(WEB, 600, hardware(GPU, "cuda", gib=4)).config
    assert cramped.train.micro_batch_tokens < large.train.micro_batch_tokens
    assert choose(WEB, 600, hardware(LAPTOP, count=3)).config.parallel.replicas == 3


@pytest.mark.parametrize(
    "keys",
    [
        {"model.width": 64},
        {"model.heads": 8, "model.dropout": 0.25},
        {"train.batch_tokens": 300, "train.learning_rate": 0.1},
        {"parallel.stages": 5},
        {"parallel.replicas": 2},
        {"vocab.type": "word"},
    ],
)
def test_the_users_keys_stay_and_the_others_fit_them(keys):
    choice = choose(SMALL, 2, hardware(LAPTOP), keys)
    assert keys.items() <= flatten(choice.config.model_dump()).items()
    assert not keys.keys() & choice.keys.keys()
    assert choice.keys.keys() <= set(CHOSEN_KEYS)


def test_a_nearer_limit_counts_in_place_of_the_time():
    assert choose(CAPTIONS, 600, hardware(LAPTOP), {"train.max_epochs": 2}).tokens == 1_000_000
    assert choose(CAPTIONS, 600, hardware(LAPTOP), {"train.max_steps": 100}).tokens == 102_400


def test_the_size_of_the_text_is_near_that_of_its_tokens_and_counting_stops_early(tmp_path, monkeypatch):
    files = runs.write_pairs(
        tmp_path, [(f"Dog {n} runs.", f"Le chien {n} court, là-bas, près d'un étang.") for n in range(10, 60)]
    )
    data = load_config("auto", DEMO | {"data.train": files, "data.extra": [{"corpus": files}]}).data
    assert TextSize.of_files(data) == TextSize(100, 1170)
    monkeypatch.setattr(corpus_size, "MOST_PAIRS", 60)
    assert TextSize.of_files(data) == TextSize(60, 702, is_whole=False)


@pytest.fixture
def speed_of_this_machine(monkeypatch):
    return lambda rate: monkeypatch.setattr(measuring, "hardware", lambda _: contextlib.nullcontext(hardware(rate)))


def test_a_resumed_run_keeps_its_choices_on_another_machine(tmp_path, speed_of_this_machine, caplog):
    keys = DEMO | {"train.max_minutes": 1, "train.batch_tokens": 50}
    speed_of_this_machine(LAPTOP / 100)
    with caplog.at_level(logging.INFO):
        first = load_resolved("auto", keys, tmp_path / "run")
    assert f"model.width={first.model.width} " in caplog.text
    assert "the recipe finetune" in caplog.text
    runs.train(tmp_path / "run", flatten(first.model_dump()), pause_at=1, recipe="auto")

    speed_of_this_machine(100 * LAPTOP)
    assert load_resolved("auto", keys, tmp_path / "run") == first
    assert load_resolved(tmp_path / "run/config.yaml", {}) == first
    assert load_resolved("auto", keys | {"train.max_minutes": 90}, tmp_path / "run").model == first.model
    assert load_resolved("auto", keys, tmp_path / "other").model != first.model


def test_a_prepared_corpus_keeps_its_vocabulary(prepared, speed_of_this_machine):
    speed_of_this_machine(LAPTOP)
    assert load_resolved("auto", prepared).vocab.size == 500


def test_what_cannot_be_chosen_is_refused(transformer):
    for keys, message in [
        ({}, "no corpus"),
        (DEMO | {"train.max_minutes": None, "train.max_steps": 5}, r"Set train\.max_minutes"),
        (DEMO | {"model.arch": "lstm"}, "tiny-lstm"),
        (DEMO | {"train.init_from": transformer}, "finetune"),
    ]:
        with pytest.raises(raynmt.InputError, match=message):
            load_resolved("auto", keys)
    with pytest.raises(raynmt.InputError, match="Leave out --gpus"):
        raynmt.dry_run("auto", DEMO, gpus=2, gpu_memory=8)
