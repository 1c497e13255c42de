"""What a sweep runs, and what it refuses to."""

import dataclasses

import pytest

from raynmt import InputError
from raynmt.config.loading import load_config
from raynmt.training.sweeps.checks import check_effects
from raynmt.training.sweeps.search import next_trial
from raynmt.training.sweeps.trials import Trial, fixed_trials, search_space, with_space_for
from tests.support import runs

ARMS = {"plain": {"curriculum": {"lambda_w": 0}}, "words": {"vocab.size": 900}}


def test_named_arms_run_once_for_each_seed_and_get_no_baseline():
    trials = fixed_trials(load_config("tiny", {"sweep.arms": ARMS, "sweep.seeds": [3, 4]}))
    assert [trial.name for trial in trials] == ["plain-seed3", "words-seed3", "plain-seed4", "words-seed4"]
    assert trials[2].overrides == {"curriculum.lambda_w": 0, "train.seed": 4}
    assert [trial.shares_corpus for trial in trials] == [True, False] * 2


def test_a_mistake_in_a_sweep_is_found_before_any_trial():
    with pytest.raises(InputError, match=r"unknown key curriculum\.c00"):
        search_space(load_config("tiny", {"sweep.space": {"curriculum.c00": [0.1]}}))
    with pytest.raises(InputError, match=r"Unknown key train\.sed"):
        check_effects(load_config("tiny", {"sweep.arms": {"a": {}, "b": {"train.sed": 1}}}))


@pytest.mark.parametrize(
    ("base", "key", "values"),
    [
        ({"curriculum.competence": "sqrt"}, "curriculum.lambda_m", [1, 2]),
        ({"curriculum.competence": "norm"}, "curriculum.steps", [5, 9]),
        ({"curriculum.competence": "none"}, "curriculum.c0", [0.1, 0.2]),
        ({"curriculum.c0": 1}, "curriculum.lambda_w", [0, 1]),
        ({"curriculum.power": 2}, "curriculum.competence", ["sqrt", "root"]),
        ({"model.arch": "lstm"}, "model.heads", [2, 4]),
        ({"train.batch_sentences": 8}, "train.batch_tokens", [100, 200]),
        ({"train.optimizer": "sgd"}, "train.betas", [[0.8, 0.9], [0.9, 0.99]]),
        ({"train.max_steps": 100}, "train.warmup_steps", [50, 400]),
        ({"quality.scorer": "none"}, "quality.keep", [0.5, 0.7]),
        ({"quality.keep": 1}, "quality.narrow_until", [0.2, 0.4]),
        ({"quality.narrow_until": 0.2}, "quality.narrow_from", [0.2, 0.4]),
        ({}, "train.halve_every_epochs", [1, 2]),
    ],
)
def test_values_that_give_the_same_run_are_refused(base, key, values):
    with pytest.raises(InputError, match="The arms a and b would be the same run"):
        check_effects(runs.configure(base | {"sweep.arms": {"a": {key: values[0]}, "b": {key: values[1]}}}))
    with pytest.raises(InputError, match=f"sweep.space: {key}"):
        check_effects(runs.configure(base | {"sweep.space": {"model.dropout": [0, 0.1], key: values}}))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("vocab.size", 300, "data.prepared already has"),
        ("data.max_length", 9, "data.prepared already has"),
        ("data.train", "demo:valid", "data.prepared already has"),
        ("quality.scorer", "none", "data.prepared already has"),
        ("model.width", 64, "comes from train.init_from"),
        ("sweep.prune", False, "holds for the whole sweep"),
    ],
)
def test_a_key_that_would_be_dropped_is_refused_even_beside_one_that_is_not(prepared, transformer, key, value, cause):
    base = prepared | {"train.init_from": transformer}
    for sweep in ({"arms": {"a": {key: value, "model.dropout": 0.2}}}, {"space": {key: [value]}}):
        with pytest.raises(InputError, match=cause):
            check_effects(runs.configure(base | {"sweep": sweep}))


def test_an_arm_has_no_seed_of_its_own():
    with pytest.raises(InputError, match=r"sweep\.arms\.a sets train\.seed"):
        check_effects(runs.configure({"sweep.arms": {"a": {"train.seed": 7}}}))


def test_an_arms_own_inactive_key_is_refused_but_an_arm_may_turn_off_what_the_sweep_sets():
    arms = {"plain": {"curriculum.competence": "none", "curriculum.c0": 0.5}, "curriculum": {}}
    config = runs.configure({"sweep.arms": arms})
    with pytest.raises(InputError, match=r"arms\.plain: curriculum\.c0 has no effect, since curriculum\.competence is"):
        check_effects(config)
    assert fixed_trials(config)[0].effective_overrides(config) == {"curriculum.competence": "none", "train.seed": 1}
    del arms["plain"]["curriculum.c0"]
    check_effects(runs.configure({"curriculum.c0": 0.5, "sweep.arms": arms}))


def test_a_search_repeats_no_run_and_ends_with_its_space():
    space = {"curriculum.competence": ["none", "sqrt", "norm"], "curriculum.lambda_m": [1, 2]}
    check_effects(config := runs.configure({"sweep.space": space}))
    trials = fixed_trials(config)
    while trial := next_trial(config, trials):
        trials.append(dataclasses.replace(trial, status="failed"))
    assert [trial.name for trial in trials] == ["baseline", "trial-001", "trial-002", "trial-003"]
    tried = sorted(tuple(trial.effective_overrides(config).values()) for trial in trials)
    assert tried == [("none",), ("norm", 1), ("norm", 2), ("sqrt",)]


def test_a_dirty_corpus_adds_the_narrowing_to_the_search_and_a_fixed_cut_to_its_controls(corpus, noisy_corpus):
    config = runs.configure({"data.prepared": str(noisy_corpus.folder), "quality.narrow_until": 0.3})
    assert with_space_for(config, corpus.manifest) == config
    searched = with_space_for(config, noisy_corpus.manifest)
    check_effects(searched)
    baseline, fixed_cut = trials = fixed_trials(searched)
    assert baseline.effective_overrides(config) == {"curriculum.competence": "none", "quality.keep": 1}
    assert (fixed_cut.name, fixed_cut.config(config).quality.narrow_until) == ("fixed-cut", 0)
    trial = next_trial(searched, trials)
    assert {"curriculum.competence", "quality.narrow_until", "quality.keep"} <= set(trial.effective_overrides(config))
    assert all(each.shares_corpus for each in [*trials, trial])
    assert not Trial("off-seed1", "off", {"quality.scorer": "none"}).shares_corpus
