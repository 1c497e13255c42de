"""A key that the user sets takes effect or is refused, and a stored run or sweep supplies the others."""

import json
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


def test_a_run_that_records_no_recipe_names_what_it_keeps_against_one(paused, prepared, tmp_path, caplog):
    (run, keys), copy = paused, shutil.copytree(paused[0].folder.path, tmp_path / "run")
    (copy / "run.json").write_text(json.dumps(json.loads((copy / "run.json").read_text()) | {"recipe": None}))
    load_resolved("tiny", keys, copy)
    load_resolved("tiny", prepared, run.folder)
    assert "does not record its recipe" not in caplog.text

    config = load_resolved("base", prepared, copy)
    assert config == run.config()
    (warning,) = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert "does not record its recipe, and goes on with its stored settings" in warning
    assert "those of base: model.encoder_layers stays 2 (not 6), " in warning

    resumed = RunFolder(Location.of(copy))
    resumed.begin(config, resumed.open_corpus(), "base")
    assert resumed.origin().recipe is None


@pytest.mark.parametrize(
    "command",
    [
        "tiny curriculum.difficulty=norm curriculum.competence=norm curriculum.lambda_w=0.5 curriculum.reverse=true",
        "tiny curriculum.difficulty=norm quality.scorer=none",
        "tiny quality.narrow_until=0.5 quality.keep=0.3",
        "tiny quality.narrow_from=0.8 quality.narrow_until=0.8",
        "tiny quality.keep=1",
        "tiny quality.scorer=trusted quality.trusted=medical.tmx quality.keep=0.1 quality.narrow_until=0.8",
        "tiny quality.scorer=column quality.column=bicleaner",
        "tiny quality.scorer=embedding quality.models=[sentence-transformers/LaBSE]",
        "tiny train.batch_by_length=true train.muon_momentum=0.95 train.muon_iterations=5",
        "tiny train.average_decay=0.999 train.best_by=chrf train.subword_sampling=0.1 train.typos=0.3",
        "tiny train.max_steps=2000 train.max_minutes=null train.schedule=inverse_sqrt sweep.concurrency=2",
        "base parallel.device=cuda parallel.shard_optimizer=false train.batch_tokens=524288",
        "base parallel.min_replicas=2 parallel.max_replicas=8 parallel.stages=2 parallel.softmax_shards=2",
        "base model.width=2048 model.inner=8192 data.valid=valid.tsv data.test=null data.check_text=false",
        "demo parallel.replicas=2",
    ],
)
def test_the_overrides_that_the_manual_has_shown_are_accepted(command):
    recipe, *arguments = command.split()
    overrides = loading.parse_overrides(arguments)
    settings = loading.settings_of(load_resolved(recipe, overrides))
    paths = ("quality.trusted", "data.valid")
    assert all(settings[key] == value for key, value in overrides.items() if key not in paths)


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
