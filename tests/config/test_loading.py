from pathlib import Path

import pytest

import raynmt
from raynmt.config import reference
from raynmt.config.loading import dump_config, load_config, parse_overrides, recipe_names


def load(*arguments, recipe="tiny"):
    return load_config(recipe, parse_overrides(arguments))


def test_values_are_yaml_without_its_traps(tmp_path):
    config = load("data.target_lang=no", "train.learning_rate=3e-4", "data.train=[a.en, 007]", "train.max_minutes=null")
    assert (config.data.target_lang, config.train.learning_rate) == ("no", 0.0003)
    assert (config.data.train, config.train.max_minutes) == (("a.en", "007"), None)
    assert load("model.reverse_source=yes", "train.max_steps=1e3").train.max_steps == 1000
    config = load("data.tag='1e3'", "data.source_lang=no", "sweep.space.curriculum.c0=[0.1, 1e-2]")
    (tmp_path / "config.yaml").write_text(dump_config(config))
    assert load_config(tmp_path / "config.yaml") == config
    assert config.sweep.space == {"curriculum.c0": [0.1, 0.01]}


def test_a_file_builds_on_a_recipe(tmp_path):
    (tmp_path / "a.yaml").write_text("\ufeffrecipe: tiny-lstm\r\nmodel: {dropout: 0.3}\r\ntrain.seed: 4\r\ndata:\r\n")
    config = load_config(tmp_path / "a.yaml")
    assert (config.model.arch, config.model.dropout, config.train.seed, config.vocab.size) == ("lstm", 0.3, 4, 4000)
    (tmp_path / "a.yaml").write_text("train: {seed: 1}\ntrain: {max_steps: 2}\n")
    with pytest.raises(raynmt.InputError, match="the key train is given twice"):
        load_config(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.max_step=5", r"Unknown key train\.max_step\. Did you mean train\.max_steps\?"),
        ("trian.seed=5", r"Unknown key trian\.seed\. Did you mean train\.seed\?"),
        ("model.seed=5", r"Did you mean train\.seed\?"),
        ("train.max_steps=-1", r"train\.max_steps: Input should be greater than 0, but got -1"),
        ("data.train=[a,b,c]", r"data\.train must be \[source file, target file\]"),
        ("model.heads=3", r"model\.width \(128\) must be even and a multiple of model\.heads"),
        ("parallel.stage_layers=[1,1]", "needs 1 numbers that add up to 4"),
        ("data.train=[a", r"The value of data\.train is not valid YAML"),
        ("seed", "Expected KEY=VALUE"),
    ],
)
def test_a_mistake_names_the_key(argument, message):
    with pytest.raises(raynmt.InputError, match=message):
        load(argument)


@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_builds(recipe):
    plan = raynmt.dry_run(recipe)
    assert sum(actor["parameters"] for actor in plan["actors"]) >= plan["parameters"] > 100_000


def test_the_reference_page_is_up_to_date():
    assert (Path(__file__).parents[2] / "docs/config.md").read_text(encoding="utf-8") == reference.render()
