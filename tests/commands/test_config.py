"""A key that the user sets takes effect or is refused, and a stored run or sweep supplies the others."""

import logging
import shutil

import pytest

from raynmt import InputError
from raynmt.commands.config import load_resolved
from raynmt.config import loading
from raynmt.data import demo
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import DEFAULT_SEARCH_KEYS, fixed_trials
from tests.support.runs import prepare, train, train_with, write_pairs


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("vocab.size", 300, "vocab.size is 300, but data.prepared has 500"),
        ("data.max_length", 9, "data.max_length is 9, but data.prepared has 200"),
        ("data.target_lang", "de", 'data.target_lang is "de", but data.prepared has "fr"'),
        ("data.valid", "demo:test", "data.valid differs from the files that data.prepared was made from"),
        ("data.extra.0.corpus", "demo:test", "data.extra differs from the files"),
    ],
)
def test_a_key_that_a_prepared_corpus_would_overrule_is_refused(prepared, key, value, message):
    with pytest.raises(InputError, match=message):
        load_resolved("demo", prepared | {key: value})


def test_keys_that_agree_with_a_prepared_corpus_pass_without_a_word(prepared, tmp_path, caplog):
    same = {
        "vocab.size": 500,
        "data.valid": "demo:valid",
        "data.train": write_pairs(tmp_path, demo.generate("demo:train")),
    }
    assert load_resolved("demo", prepared | same) == load_resolved("demo", prepared)
    assert load_resolved("tiny", prepared).vocab.size == 500  # A recipe's 4,000 is not the user's wish.
    assert caplog.text == ""


def test_an_override_wins_over_the_file_with_a_warning(prepared, tmp_path, caplog):
    (file := tmp_path / "my.yaml").write_text("recipe: demo\nvocab: {size: 300}\n")
    assert load_resolved(file, prepared).vocab.size == 500
    assert "vocab.size is 300, but data.prepared has 500. The override data.prepared wins" in caplog.text
    file.write_text(f"{file.read_text()}data: {{prepared: {prepared['data.prepared']}}}\n")
    with pytest.raises(InputError, match=r"vocab\.size is 300"):
        load_resolved(file, {})


def test_a_shape_that_the_parent_model_would_overrule_is_refused(transformer):
    with pytest.raises(InputError, match=r"model\.width is 64, but train\.init_from has 32"):
        load_resolved("demo", {"train.init_from": transformer, "model.width": 64})
    assert load_resolved("demo", {"train.init_from": transformer, "model.dropout": 0.3}).model.dropout == 0.3


def test_an_override_without_effect_is_refused():
    with pytest.raises(InputError, match=r"curriculum\.lambda_m has no effect, since curriculum\.competence is sqrt"):
        load_resolved("tiny", {"curriculum.lambda_m": 2})


def test_inactive_keys_of_a_recipe_a_file_or_a_sweep_are_allowed(tmp_path):
    assert load_resolved("tiny", {"curriculum.competence": "none"}).curriculum.steps == 1500
    assert load_resolved("tiny", {"train.validate_every": None, "train.patience": None}).train.patience is None
    (file := tmp_path / "my.yaml").write_text("recipe: tiny\ncurriculum: {lambda_m: 2}\n")
    pace, arms = {"curriculum.lambda_m": 2}, {"sweep.arms": {"sqrt": {}, "norm": {"curriculum.competence": "norm"}}}
    configs = [load_resolved(file, {}), load_resolved("tiny", pace | arms)]
    configs.append(load_resolved("tiny", pace, also_used=DEFAULT_SEARCH_KEYS))
    assert [config.curriculum.lambda_m for config in configs] == [2, 2, 2]


def test_a_prepared_corpus_brings_its_scores_and_leaves_the_schedule_free(noisy_corpus, caplog):
    keys = {"data.prepared": str(noisy_corpus.folder)}
    assert load_resolved("demo", keys | {"quality.keep": 0.5}).quality.scorer == "column"
    assert caplog.text == ""
    with pytest.raises(InputError, match=r'has "column".* set quality\.keep=1'):
        load_resolved("demo", keys | {"quality.scorer": "none"})


@pytest.fixture
def change_tiny(tmp_path, monkeypatch):
    """Gives the recipe `tiny` other values from then on, as a new release might."""

    def change():
        recipes = shutil.copytree(loading._RECIPES, tmp_path / "recipes")
        (recipes / "tiny.yaml").write_text("model: {width: 64, heads: 8}\ntrain: {learning_rate: 0.1, seed: 7}\n")
        monkeypatch.setattr(loading, "_RECIPES", recipes)

    return change


@pytest.fixture(scope="module")
def paused(tmp_path_factory, prepared):
    """A run of `tiny`, and the overrides that began it. One of those has no effect."""
    keys = prepared | {"model.width": 12, "model.inner": 16, "train.batch_tokens": 100, "train.max_steps": 4}
    keys |= {"decode.beam": 1, "curriculum.lambda_m": 2}
    return train(tmp_path_factory.mktemp("paused"), keys, pause_at=2, recipe="tiny")[0], keys


def test_the_same_command_resumes_a_run_after_its_recipe_has_changed(paused, change_tiny, tmp_path, caplog):
    (run, keys), copy = paused, shutil.copytree(paused[0].folder.path, tmp_path / "run")
    change_tiny()
    with pytest.raises(InputError, match=r"multiple of model\.heads \(8\)"):
        load_resolved("tiny", keys, tmp_path / "new")
    with caplog.at_level(logging.INFO):
        config = load_resolved("tiny", keys, copy)
    assert config == run.config()
    assert "keeps its stored model.encoder_layers=2" in caplog.text
    assert " train.learning_rate=0.005 " in caplog.text
    assert train_with(config, copy)[1]["resumed_from"] == [2]


def test_a_key_that_is_set_against_the_stored_config_is_applied_or_refused(paused):
    run, _ = paused
    longer = load_resolved("tiny", {"train.max_steps": 9}, run.folder)
    assert longer == loading.load_config(run.config(), {"train.max_steps": 9})
    with pytest.raises(InputError, match=r"train\.muon_momentum was 0\.9 and is now 0\.8"):
        train_with(load_resolved("tiny", {"train.muon_momentum": 0.8}, run.folder), run.folder)
    with pytest.raises(InputError, match=r"curriculum\.lambda_m has no effect"):
        load_resolved("tiny", {"curriculum.lambda_m": 3}, run.folder)
    own_corpus = load_resolved("tiny", {"data.train": "demo:train"}, run.folder).data
    assert (own_corpus.prepared, own_corpus.train) == (None, "demo:train")


def test_another_recipe_does_not_resume_a_run(paused, prepared):
    run, _ = paused
    with pytest.raises(InputError, match=r'model\.arch was "transformer" and is now "lstm"'):
        train_with(load_resolved("tiny-lstm", prepared, run.folder), run.folder)


def test_a_sweep_resumes_from_its_stored_config_once_it_has_a_trial(tmp_path, prepared, change_tiny):
    keys, sweep = prepared | {"sweep.arms": {"plain": {}}}, SweepFolder(Location.of(tmp_path / "sweep"))
    sweep.begin(begun := load_resolved("tiny", keys), "tiny")
    change_tiny()
    assert load_resolved("tiny", keys, sweep.folder) == load_resolved("tiny", keys) != begun
    sweep.record(fixed_trials(begun)[0])
    assert load_resolved("tiny", keys, sweep.folder) == begun
    assert load_resolved("base", keys, sweep.folder) == load_resolved("base", keys)


def test_a_run_that_has_saved_nothing_starts_afresh_but_a_corpus_of_prepare_keeps_its_settings(tmp_path):
    keys, unscored = {"data.train": "demo:train"}, {"quality.scorer": "none"}
    run, begun = RunFolder(Location.of(tmp_path / "run")), load_resolved("demo", keys | unscored)
    with run.claimed(begun):
        run.begin(begun, prepare(run.corpus.path, unscored))
    assert load_resolved("demo", keys, run.folder) == load_resolved("demo", keys) != begun

    shutil.copytree(run.corpus.path, tmp_path / "prepared/corpus")
    assert load_resolved("demo", keys, tmp_path / "prepared") == begun
