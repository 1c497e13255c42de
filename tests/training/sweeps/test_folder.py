"""A sweep's folder: claiming it, resuming in it, pruning, and naming the winner."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import raynmt
from raynmt import InputError
from raynmt.config.loading import load_config
from raynmt.data import demo
from raynmt.storage.location import Location
from raynmt.training.records import MetricRow
from raynmt.training.sweeps.checks import check_sweep
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.ranking import conclude, falls_behind
from raynmt.training.sweeps.search import next_trial
from raynmt.training.sweeps.trials import Trial, fixed_trials
from tests.support import runs

ARMS = {"narrow": {"model.inner": 8}, "words": {"vocab.size": 400}}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    pairs = runs.write_pairs(tmp_path_factory.mktemp("text"), list(demo.generate("demo:train"))[:300])
    data = {"data.train": pairs, "data.test": None}
    return data | {"train.max_steps": 1, "curriculum.competence": "none", "sweep.arms": ARMS}


@pytest.fixture(scope="module")
def original(tmp_path_factory, keys):
    """A finished sweep of one arm on the shared corpus, and one on a corpus of its own."""
    folder, config = tmp_path_factory.mktemp("sweep") / "original", runs.configure(keys)
    sweep = SweepFolder(Location.of(folder))
    runs.prepare(sweep.corpus, keys)
    sweep.begin(config)
    for trial in fixed_trials(config):
        shared = {"data.prepared": str(sweep.corpus)} if trial.shares_corpus else {}
        run, _ = runs.train(sweep.run(trial).folder, keys | shared | trial.overrides)
        sweep.record(Trial(trial.name, trial.arm, trial.overrides, None, "finished", "", run.summary.read_json()))
    return folder.rename(folder.with_name("moved"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "sweep")


@pytest.fixture
def sweep(folder):
    return SweepFolder(Location.of(folder))


@pytest.fixture(scope="module")
def other_corpus(tmp_path_factory, keys):
    """One with another validation set."""
    valid = runs.write_pairs(tmp_path_factory.mktemp("text"), list(demo.generate("demo:valid"))[4:8])
    return runs.prepare(tmp_path_factory.mktemp("corpus"), keys | {"data.valid": valid})


def add_trial(sweep, name, scores, overrides=None, status="finished", like="narrow-seed1"):
    """Record a copy of a trial, with other scores."""
    model = sweep.read_trial(like)
    arm, summary = name.partition("-seed")[0], model.summary | {"valid_perplexity": 2 + len(sweep.trials())} | scores
    sweep.record(trial := Trial(name, arm, model.overrides | (overrides or {}), None, status, "", summary))
    shutil.copytree(sweep.run(model).folder.path, sweep.run(trial).folder.path)
    return trial


@pytest.mark.parametrize(
    "name",
    ["trials.csv", "best.yaml", "summary.json", "config.yaml", "mlflow.json", "ray.log", "trials/a", "sweep.json"],
)
def test_a_users_file_in_the_way_is_refused_and_kept(tmp_path, name):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text('{"mine": true}')
    with pytest.raises(InputError, match=name.partition("/")[0]):
        raynmt.sweep("demo", out=tmp_path)
    assert [each for each in tmp_path.rglob("*") if each.is_file() and each.name != ".lock"] == [file]
    assert file.read_text() == '{"mine": true}'


def test_a_run_is_no_sweep(transformer, tmp_path):
    with pytest.raises(InputError, match="holds a run, not a sweep"):
        raynmt.sweep("demo", out=shutil.copytree(transformer, tmp_path / "run"))


def test_a_moved_sweep_with_stray_files_resumes_and_reports(sweep, folder, keys, tmp_path):
    for name in ("notes.txt", "notes.json", ".DS_Store", "narrow-seed1 copy.json"):
        (folder / "trials" / name).write_text("Mine")
    with sweep.claimed():
        check_sweep(sweep, runs.configure(keys))
    assert [trial.name for trial in sweep.trials()] == ["narrow-seed1", "words-seed1"]
    assert raynmt.report(folder, out=tmp_path / "report.html").startswith("No verdict")
    assert "vocab.size" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("narrow-seed1.json", "{"),
        ("narrow-seed1.json", '{"name": "narrow-seed1", "arm": "narrow", "overrides": {}, "status": "finished"}'),
        ("narrow-seed1/summary.json", "[]"),
        ("narrow-seed1", None),
    ],
)
def test_a_damaged_sweep_is_refused(folder, keys, name, content):
    if content:
        (folder / "trials" / name).write_text(content)
    else:
        shutil.rmtree(folder / "trials" / name)
    with pytest.raises(InputError, match=name):
        raynmt.sweep("demo", runs.small(keys), out=folder)
    with pytest.raises(InputError, match=name):
        raynmt.report(folder, out=folder.parent / "report.html")


def test_another_shared_corpus_is_refused(tmp_path, corpus, other_corpus):
    keys = {"data.prepared": str(other_corpus.folder), "train.max_steps": 1, "sweep.arms": {"plain": {}}}
    sweep = SweepFolder(Location.of(tmp_path))
    sweep.begin(config := runs.configure(keys))
    sweep.record(trial := fixed_trials(config)[0])
    runs.train(sweep.run(trial).folder, keys)
    with pytest.raises(InputError, match="plain-seed1 was trained on other data"):
        raynmt.sweep("demo", runs.SMALL | keys | {"data.prepared": str(corpus.folder)}, out=tmp_path)


def test_other_text_for_an_arms_own_corpus_is_refused(sweep, keys):
    with pytest.raises(InputError, match="in the corpus of words-seed1, the text of the data has changed"):
        check_sweep(sweep, runs.configure(keys | {"data.train": "demo:test"}))


def test_a_stored_sweep_resumes_although_a_new_one_with_its_arms_is_refused(tmp_path, prepared):
    sweep = SweepFolder(Location.of(tmp_path))
    sweep.begin(config := runs.configure(prepared | {"sweep.arms": ARMS}))
    with pytest.raises(InputError, match=r"vocab\.size has no effect"):
        check_sweep(sweep, config)
    sweep.record(fixed_trials(config)[1])
    check_sweep(sweep, config)
    sweep.write_table(config)
    assert "400" not in (tmp_path / "trials.csv").read_text()


def test_pruning_spares_a_trial_until_its_competence_is_one(sweep):
    def add_rival(name, competence, bleu, like="narrow-seed1"):
        row = {"step": 50, "competence": competence, "valid_bleu": bleu, "valid_perplexity": 1 / bleu}
        sweep.run(add_trial(sweep, f"{name}-seed1", {}, like=like)).metrics.write_text(json.dumps(row) + "\n")

    def is_pruned(step, competence, bleu, metric="bleu"):
        row = MetricRow(step=step, competence=competence, valid_bleu=bleu, valid_perplexity=1 / bleu)
        return falls_behind(sweep, sweep.read_trial("narrow-seed1"), metric, row)

    for name, competence, bleu in [("a", 1, 10), ("b", 1, 20), ("c", 1, 30), ("early", 0.5, 90), ("also", 0.5, 90)]:
        add_rival(name, competence, bleu)
    assert [is_pruned(50, 1, 19), is_pruned(50, 1, 21), is_pruned(50, 0.9, 1), is_pruned(99, 1, 1)] == [1, 0, 0, 0]
    add_rival("other-vocabulary", 1, 90, like="words-seed1")
    assert [is_pruned(50, 1, 21), is_pruned(50, 1, 21, "perplexity")] == [True, False]


def test_four_validation_pairs_prune_no_trial_and_choose_no_winner(sweep, other_corpus):
    shutil.rmtree(sweep.corpus.path)
    shutil.copytree(other_corpus.folder.path, sweep.corpus.path)
    row = MetricRow(step=50, competence=1, valid_bleu=30)
    for name in "abc":
        sweep.run(add_trial(sweep, f"{name}-seed1", {"valid_bleu": 30})).metrics.write_text(
            f"{json.dumps(row.to_json())}\n"
        )
    assert not falls_behind(sweep, sweep.read_trial("narrow-seed1"), "bleu", MetricRow(50, competence=1, valid_bleu=1))
    summary = conclude(sweep, sweep.config())
    assert (summary.best_trial, "too few pairs to choose one (4)" in summary.notes[-1]) == (None, True)


def test_a_stored_winner_is_kept_however_small_the_validation_set(sweep, folder, other_corpus):
    add_trial(sweep, "good-seed1", {"valid_bleu": 30}, {"model.dropout": 0.2})
    assert conclude(sweep, sweep.config()).best_trial == "good-seed1"
    stored = (folder / "best.yaml").read_bytes()
    shutil.rmtree(sweep.corpus.path)
    shutil.copytree(other_corpus.folder.path, sweep.corpus.path)
    summary = conclude(sweep, sweep.config())
    assert (summary.best_trial, (folder / "best.yaml").read_bytes()) == ("good-seed1", stored)
    assert any(note.startswith("The winner may be chance, since the validation set") for note in summary.notes)


def test_the_best_arm_is_the_best_on_average_and_text_stays_text(sweep, folder):
    arms = {"lucky": (0.1, [30, 10]), "steady": (0.2, [24, 25]), "fragile": (0.3, [40])}
    for arm, (dropout, bleus) in arms.items():
        for seed, bleu in enumerate(bleus, 1):
            add_trial(
                sweep, f"{arm}-seed{seed}", {"valid_bleu": bleu, "test_bleu": 50 - bleu}, {"model.dropout": dropout}
            )
    for seed in (1, 2):
        add_trial(sweep, f"short-seed{seed}", {"valid_bleu": 99}, status="pruned")
    sweep.record(Trial("odd-seed1", "odd", {"data.tag": "=1+1"}, status="failed", error='a "b",\nc'))
    summary = conclude(sweep, sweep.config())
    assert summary.best_trial == "steady-seed2"
    assert summary.notes == [
        "Not ranked, as fewer of their seeds finished: fragile, narrow, words.",
        "The lead of steady over lucky may be chance (p = 1.00, on 100 validation pairs).",  # Their output is the same.
    ]
    assert load_config(folder / "best.yaml").model.dropout == 0.2
    sweep.write_table(sweep.config())
    with (folder / "trials.csv").open(newline="") as file:
        odd = next(row for row in csv.DictReader(file) if row["arm"] == "odd")
    assert (odd["data.tag"], odd["error"]) == ("'=1+1", 'a "b",\nc')


def test_perplexities_over_different_vocabularies_are_not_ranked(sweep):
    add_trial(sweep, "good-seed1", {"valid_bleu": 30, "valid_perplexity": 9.5})
    add_trial(sweep, "twin-seed1", {"valid_bleu": 29, "valid_perplexity": 9.5})
    add_trial(sweep, "letters-seed1", {"valid_bleu": 10, "valid_perplexity": 2}, like="words-seed1")
    summary = conclude(sweep, load_config(sweep.config(), {"train.best_by": "perplexity"}))
    assert (summary.best_trial, summary.ranked_by) == ("good-seed1", "bleu")
    assert summary.notes[0].startswith("good and twin scored exactly the same")


def test_scores_on_another_validation_set_are_not_ranked(sweep, folder, other_corpus):
    easy = add_trial(sweep, "easy-seed1", {"valid_bleu": 99}, like="words-seed1")
    shutil.rmtree(sweep.run(easy).corpus.path)
    shutil.copytree(other_corpus.folder.path, sweep.run(easy).corpus.path)
    summary = conclude(sweep, sweep.config())
    assert summary.best_trial in ("narrow-seed1", "words-seed1")
    assert summary.notes[0] == "Not ranked, as validated on another set: easy."
    assert summary.notes[1].startswith("No trial has learnt")

    Path(sweep.record_file("words-seed1").path).unlink()
    assert conclude(sweep, sweep.config()).best_trial is None
    assert not (folder / "best.yaml").exists()


def test_a_search_learns_from_its_records(sweep):
    config = runs.configure({"sweep.space": {"model.dropout": {"low": 0.0, "high": 0.9}}})
    summary, trials = sweep.read_trial("narrow-seed1").summary, []
    for number in range(1, 19):
        point = {"model.dropout": number / 20}
        scores = summary | {"valid_bleu": 50 - abs(number - 15)}
        trials.append(Trial(f"trial-{number:03}", "", point, point, "finished", "", scores))
    assert 0.6 < next_trial(config, trials).overrides["model.dropout"] < 0.9
