"""A key that the user sets takes effect, or is refused or warned of."""

import logging
import shutil

import pytest

from raynmt import InputError
from raynmt.commands.config import load_resolved
from raynmt.config.loading import EARLIER_TINY
from raynmt.data import demo
from raynmt.storage.location import Location
from raynmt.training.run_folder import RunFolder
from raynmt.training.sweeps.folder import SweepFolder
from tests.support.runs import prepare, train, write_pairs


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("vocab.size", 300, "vocab.size is 300, but data.prepared brings 500"),
        ("data.max_length", 9, "data.max_length is 9, but data.prepared brings 200"),
        ("data.target_lang", "de", 'data.target_lang is "de", but data.prepared brings "fr"'),
        ("data.valid", "demo:test", "data.valid names text that data.prepared cannot be shown to hold"),
        ("data.extra.0.corpus", "demo:test", "data.extra names text"),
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
    assert "vocab.size is 300, but data.prepared brings 500, and that is used" in caplog.text
    file.write_text(f"{file.read_text()}data: {{prepared: {prepared['data.prepared']}}}\n")
    with pytest.raises(InputError, match=r"vocab\.size is 300"):
        load_resolved(file, {})


def test_a_shape_that_the_parent_model_would_overrule_is_refused(transformer):
    with pytest.raises(InputError, match=r"model\.width is 64, but train\.init_from brings 32"):
        load_resolved("demo", {"train.init_from": transformer, "model.width": 64})
    assert load_resolved("demo", {"train.init_from": transformer, "model.dropout": 0.3}).model.dropout == 0.3


def test_an_override_that_the_other_settings_leave_unused_is_warned_of(caplog):
    load_resolved("tiny", {"curriculum.lambda_m": 2})
    assert "curriculum.lambda_m has no effect, since curriculum.competence is sqrt" in caplog.text


def test_a_prepared_corpus_brings_its_scores_and_leaves_the_schedule_free(dirty_corpus, caplog):
    keys = {"data.prepared": str(dirty_corpus.folder)}
    assert load_resolved("demo", keys | {"quality.keep": 0.5}).quality.scorer == "column"
    assert caplog.text == ""
    with pytest.raises(InputError, match=r'brings "column".* set quality\.keep=1'):
        load_resolved("demo", keys | {"quality.scorer": "none"})


def test_a_run_of_an_earlier_tiny_goes_on_under_the_same_command(tmp_path, prepared, caplog):
    keys = prepared | {"model.width": 16, "model.inner": 16, "train.batch_tokens": 100, "train.max_steps": 4}
    keys |= {"decode.beam": 1}
    run, _ = train(tmp_path, keys | EARLIER_TINY, pause_at=2, recipe="tiny")
    record = (run.folder / "run.json").read_json()
    for key in ("auto", "batch_by_length", "muon_momentum", "muon_iterations"):
        del record["config"]["train"][key]
    (run.folder / "run.json").write_json(record)

    with caplog.at_level(logging.INFO):
        assert load_resolved("tiny", keys, tmp_path) == run.config() != load_resolved("tiny", keys)
    assert "began with train.batch_by_length=true" in caplog.text
    assert load_resolved("tiny", keys | {"train.muon_momentum": 0.9}, tmp_path).train.muon_momentum == 0.9
    assert train(tmp_path, keys, recipe="tiny")[1]["resumed_from"] == [2]


def test_a_run_or_a_sweep_that_has_saved_nothing_passes_on_no_earlier_defaults(tmp_path):
    earlier = load_resolved("tiny", EARLIER_TINY | {"quality.scorer": "none", "data.train": "demo:train"})
    run, sweep = RunFolder(Location.of(tmp_path / "run")), SweepFolder(Location.of(tmp_path / "sweep"))
    with run.claimed(earlier):
        run.begin(earlier, prepare(run.corpus.path, {"quality.scorer": "none"}))
    with sweep.claimed():
        sweep.begin(earlier)
    keys = {"data.train": "demo:train"}
    for folder in ("run", "sweep"):
        assert load_resolved("tiny", keys, tmp_path / folder) == load_resolved("tiny", keys)

    # A corpus that `raynmt prepare` put there is never replaced, so it keeps its scorer.
    shutil.copytree(run.corpus.path, tmp_path / "prepared/corpus")
    assert load_resolved("tiny", keys, tmp_path / "prepared") == load_resolved(
        "tiny", keys | {"quality.scorer": "none"}
    )
