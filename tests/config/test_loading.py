import re
import shlex
from pathlib import Path

import pytest

import raynmt
from raynmt.config import reference
from raynmt.config.loading import dump_config, load_config, parse_overrides, recipe_names
from raynmt.config.schema import TableCorpus, ValidationSet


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
        ("data.rules=[{drop: '(?=a)'}]", r"cannot use the pattern \(\?=a\)"),
        ("data.rules=[{drop: a, replace: b}]", "either {drop"),
        ("data.rules=[{name: a, drop: a}, {name: a, drop: b}]", "the same name"),
        ("seed", "Expected KEY=VALUE"),
        ("train.max_steps=true", r"train\.max_steps: Input should not be true or false"),
        ("train.betas=[false, 0.9]", r"train\.betas: Input should not be true or false"),
        ("data.extra=[{corpus: a, weight: 0}]", r"data\.extra\.0\.weight: Input should be greater than 0"),
        ("data.extra.1.corpus=a", r"data\.extra\.1\.corpus: that list has 0 items"),
        ("data.train={file: a, column: 1}", "It has no key column"),
        ("data.train=" + "[" * 2000, "nested over 100 levels"),
        ("data.train=&a [*a]", "over 100 levels"),
        (
            "data.train=[&a [1,1,1,1,1,1,1], &b [*a,*a,*a,*a,*a,*a,*a], &c [" + "*b," * 50 + "], [" + "*c," * 50 + "]]",
            "100,000",
        ),
        ("train.seed=!!int x", "not valid YAML"),
        ("parallel.timeout_minutes=1e30", r"parallel\.timeout_minutes: Input should be less than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_the_key(argument, message):
    with pytest.raises(raynmt.InputError, match=message):
        load(argument)


def test_an_override_reaches_into_a_list():
    config = load("data.extra=[{corpus: a, tag: t}]", "data.extra.0.corpus={file: b}", "data.extra.1.corpus=[c, d]")
    assert [(each.corpus, each.tag) for each in config.data.extra] == [(TableCorpus(file="b"), "t"), (("c", "d"), None)]


def test_an_entrys_corpus_keys_may_stand_beside_its_own_and_a_bare_corpus_stays_bare():
    data = load("data.valid_sets={bare: {file: a}, own: {file: a, tag: t}}", "data.extra=[{file: a, weight: 2}]").data
    table = TableCorpus(file="a")
    assert data.valid_sets == {"bare": table, "own": ValidationSet(corpus=table, tag="t")}
    assert [(each.corpus, each.weight) for each in data.extra] == [(table, 2)]


def test_the_help_of_train_lists_every_recipe_and_its_example_parses(command):
    _, output, _ = command("train", "--help")
    assert [name for name in recipe_names() if f" {name} " not in output] == []
    _, _, recipe, *overrides, _, _ = shlex.split(re.search(r"raynmt train auto.*\n.*", output)[0].replace("\\\n", ""))
    assert load(*overrides, recipe=recipe).data.train == ("train.en", "train.fr")


@pytest.mark.parametrize("recipe", [name for name in recipe_names() if name not in ("auto", "finetune")])
def test_every_recipe_builds(recipe):
    """Of those that have a shape of their own."""
    plan = raynmt.dry_run(recipe, gpus=1, gpu_memory=80)
    assert sum(actor["parameters"] for actor in plan["actors"]) >= plan["parameters"] > 100_000


def test_the_reference_page_is_up_to_date():
    assert (Path(__file__).parents[2] / "docs/config.md").read_text(encoding="utf-8") == reference.render()


def test_no_recipe_leaves_the_end_of_a_run_to_patience_alone():
    """Without a limit, patience counts every validation without gain, however small the set."""
    with_patience = [train for name in recipe_names() if (train := load_config(name).train).patience]
    assert with_patience and all(train.max_steps or train.max_minutes or train.max_epochs for train in with_patience)
