"""The rules of `train.auto`, given a device's speed.

Its constants are fitted, so these tests compare choices with each other. `benchmarks/training/auto.py` measures how
good they are.
"""

import contextlib
import itertools
import logging

import pytest

import raynmt
from raynmt.cluster import measuring
from raynmt.commands.config import load_resolved
from raynmt.config.loading import flatten, load_config, read_config_file
from raynmt.storage.text import read_aligned
from raynmt.training.planning import corpus_size
from raynmt.training.planning.auto import CHOSEN_KEYS, AutoTuner
from raynmt.training.planning.corpus_size import TextSize
from raynmt.training.planning.fitting import Devices
from raynmt.training.planning.speed import Hardware, Speed, token_work
from tests.support import runs

LAPTOP, GPU = 1.5e10, 1.5e13  # Multiply-adds of the forward pass, in a second of training.
SMALL, CAPTIONS, WEB = TextSize(3000, 54_000), TextSize(29_000, 500_000), TextSize(10**6, 3 * 10**7, is_whole=False)
DEMO = {"data.train": "demo:train", "data.source_lang": "en", "data.target_lang": "fr"}
BASE = load_config("base").model


def hardware(rate, kind="cpu", count=1, gib=24, measured=None, per_node=8):
    def measure(work):
        if measured is not None:
            measured.append(work.spec.width)
        return Speed(work.spec, "muon", token_work(work.spec) / rate, 0)

    return Hardware(Devices(kind, count, 1024 * gib, per_node), measure)


def choose(text, minutes, devices, keys=None):
    config = load_config("auto", {"train.max_minutes": minutes} | (keys or {}))
    return AutoTuner(config, keys or {}, text, None, devices).choose()


def test_more_time_brings_a_larger_model_and_batch_and_a_lower_rate():
    choices = [choose(WEB, minutes, hardware(LAPTOP)) for minutes in (0.001, 2, 10, 100, 10**3, 10**4, 10**6)]
    for shorter, longer in itertools.pairwise(choices):
        assert token_work(shorter.work.spec) <= token_work(longer.work.spec)
        assert shorter.config.train.batch_tokens <= longer.config.train.batch_tokens
        assert shorter.config.train.learning_rate >= longer.config.train.learning_rate
    assert choices[0].config.model.width < choices[3].config.model.width < choices[-1].config.model.width
    largest = choices[-1].config.model
    assert largest == BASE.model_copy(update=read_config_file("auto")["model"] | {"inner": largest.inner})
    assert 3 * largest.inner == pytest.approx(2 * BASE.inner, rel=0.02)
    assert choices[0].config.train.guided_alignment > choices[-1].config.train.guided_alignment == 0


def test_a_short_run_on_a_cpu_samples_its_softmax_and_counts_on_the_time_saved():
    sampled, whole = (choose(CAPTIONS, 1, hardware(LAPTOP), keys) for keys in ({}, {"train.sampled_softmax": None}))
    assert sampled.config.train.sampled_softmax
    assert sampled.tokens > 1.3 * whole.tokens
    on_gpu = choose(CAPTIONS, 1, hardware(LAPTOP, "cuda")).config.train
    assert (on_gpu.sampled_softmax, on_gpu.guided_alignment) == (None, 0)


def test_a_small_corpus_keeps_its_guided_alignment_in_a_long_run_on_a_cpu():
    on_cpu, on_gpu = (choose(SMALL, 600, hardware(LAPTOP, kind)) for kind in ("cpu", "cuda"))
    assert on_cpu.tokens > 10**7 and on_cpu.config.train.sampled_softmax is None
    assert on_cpu.config.train.guided_alignment > on_gpu.config.train.guided_alignment == 0


def model_sizes(text, rate=LAPTOP):
    """The work per token of the model that is chosen for each of several numbers of steps, with time to spare."""
    choices = (choose(text, 6000, hardware(rate), {"train.max_steps": 100 * 2**power}) for power in range(8))
    return [token_work(choice.work.spec) for choice in choices]


def test_the_model_grows_with_the_steps_whatever_the_devices_speed():
    sizes = model_sizes(CAPTIONS)
    assert sizes == sorted(sizes) and len(set(sizes)) >= 3
    assert model_sizes(CAPTIONS, 10 * LAPTOP) == sizes


def test_longer_sentences_need_more_tokens_for_a_larger_model():
    short, long = model_sizes(TextSize(400_000, 7_000_000)), model_sizes(TextSize(100_000, 7_000_000))
    assert long != short
    assert all(for_long <= for_short for for_long, for_short in zip(long, short, strict=True))


def test_a_small_corpus_keeps_the_model_small_and_gets_regularised():
    one_epoch = choose(CAPTIONS, 600, hardware(LAPTOP), {"train.max_epochs": 1}).config
    small, captions, web = (choose(text, 600, hardware(LAPTOP)).config for text in (SMALL, CAPTIONS, WEB))
    assert (one_epoch.model.dropout, one_epoch.train.subword_sampling) == (0, 0)
    assert captions.model.dropout > web.model.dropout
    assert captions.train.subword_sampling > 0
    assert small.model.width <= captions.model.width < web.model.width
    assert small.vocab.size < captions.vocab.size < web.vocab.size


def test_gpus_are_used_as_far_as_the_batch_can_keep_them_busy():
    measured = []
    large = choose(WEB, 600, hardware(GPU, "cuda", count=8, measured=measured)).config
    assert (large.parallel.replicas, large.parallel.max_replicas, large.model.width) == ("auto", 8, BASE.width)
    trial_width, final_width = measured  # A small model is timed first, and then the one that is chosen.
    assert trial_width < final_width == large.model.width
    assert choose(CAPTIONS, 0.01, hardware(GPU, "cuda", count=8)).config.parallel.replicas == 1
    cramped = choose(WEB, 600, hardware(GPU, "cuda", gib=4)).config
    assert cramped.train.micro_batch_tokens < large.train.micro_batch_tokens
    assert choose(WEB, 600, hardware(LAPTOP, count=3)).config.parallel.replicas == 3


def test_gpus_behind_a_slow_link_are_left_out_and_a_large_one_takes_one_micro_batch():
    chosen = choose(WEB, 600, hardware(GPU, "cuda", count=8, gib=140, per_node=4)).config
    assert chosen.parallel.max_replicas == 4
    assert chosen.train.micro_batch_tokens > chosen.train.batch_tokens


def test_a_small_models_batch_fills_a_gpu_only_if_time_is_short():
    in_a_hurry = choose(CAPTIONS, 0.01, hardware(GPU, "cuda"))
    at_leisure = choose(CAPTIONS, 600, hardware(GPU, "cuda"), {"train.max_epochs": in_a_hurry.tokens / CAPTIONS.tokens})
    assert in_a_hurry.config.train.batch_tokens > at_leisure.config.train.batch_tokens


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
    assert choose(CAPTIONS, 600, hardware(LAPTOP), {"train.max_epochs": 2}).tokens == 2 * CAPTIONS.tokens
    by_steps = choose(CAPTIONS, 600, hardware(LAPTOP), {"train.max_steps": 100})
    assert by_steps.tokens == 100 * by_steps.config.train.batch_tokens


@runs.needs_corpora
def test_the_size_of_the_text_is_near_that_of_its_tokens(tmp_path):
    sides = read_aligned([runs.DATA / f"multi30k/train.{language}" for language in ("en", "fr")])
    keys = {"data.train": runs.write_pairs(tmp_path, list(zip(*sides, strict=True))[:3000]), "quality.scorer": "none"}
    estimated = TextSize.of_files(runs.configure(keys).data)
    measured = runs.prepare(tmp_path / "corpus", keys | {"vocab.size": 3000}).manifest
    assert estimated.tokens / estimated.pairs == pytest.approx(measured.target_tokens / measured.train_pairs, rel=0.2)


def test_the_text_of_all_corpora_is_counted_and_counting_stops_early(tmp_path, monkeypatch):
    pairs = [(f"Dog {n} runs.", f"Le chien {n} court, là-bas, près d'un étang.") for n in range(10, 60)]
    files = runs.write_pairs(tmp_path, pairs)
    data = load_config("auto", DEMO | {"data.train": files, "data.extra": [{"corpus": files}]}).data
    whole = TextSize.of_files(data)
    assert (whole.pairs, whole.is_whole) == (100, True)
    assert len(pairs[0][1].split()) < whole.sentence_tokens < len(pairs[0][1]) / 2
    monkeypatch.setattr(corpus_size, "MAX_PAIRS", 60)
    assert TextSize.of_files(data) == TextSize(60, pytest.approx(0.6 * whole.tokens, abs=1), is_whole=False)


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
