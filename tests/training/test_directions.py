"""A run in many directions: its scores for each, the competence that sets their shares, and what reports them."""

import dataclasses
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu
from typer.testing import CliRunner

import raynmt
from raynmt.cli.main import app
from raynmt.config.loading import load_config
from raynmt.data.curriculum.balance import Balance
from raynmt.errors import InputError
from raynmt.evaluation.arms import Arm
from raynmt.evaluation.by_direction import in_a_table, on_one_line
from raynmt.evaluation.metrics import MeanOfDirections, Metrics
from raynmt.training.direction_competence import DirectionGains, ProbeSchedule
from raynmt.training.sweeps.trials import search_space
from raynmt.training.tracking.mirror import _final_metrics, _with_allowed_names
from raynmt.training.validation import _deal_rows
from raynmt.training.validation_sample import with_validation_sample
from tests.support import runs
from tests.support.many_languages import NO_DEMO, origin, write_files, write_pair

NAMES, STEPS = ["en>fr", "fr>en", "en>de"], 170  # The probes are 75 steps apart.
EVEN, THIRDS = Balance(np.array([100.0, 100, 100]), max_repeats=10), np.full(3, 1 / 3)


def after_probes(*losses):
    gains = DirectionGains.first(losses[0])
    for each in losses[1:]:
        gains = gains.after(each)
    return gains


def test_a_share_follows_the_fall_of_the_loss():
    # The falls are 0.3, 0.1 and -0.2, so their mean size is 0.2, and the gains 0.7 + 0.3 x (1.5, 0.5, -1).
    gains = after_probes([3.0, 3.0, 3.0], [2.7, 2.9, 3.2])
    assert gains.gains == pytest.approx([1.15, 0.85, 0.4])
    assert gains.shares(EVEN, THIRDS) == pytest.approx(np.array([1.35, 1.05, 0.6]) / 3)  # Their mean is 0.8.


def test_a_direction_that_overfits_gives_way_but_is_not_dropped():
    # The gains tend to 1, 1 and -1, whose mean is a third.
    gains = after_probes(*([5 - 0.1 * n, 5 - 0.1 * n, 2 + 0.1 * n] for n in range(40)))
    assert gains.shares(EVEN, THIRDS) == pytest.approx(np.array([50, 50, 3]) / 103, rel=1e-4)


def test_noise_in_losses_that_have_levelled_off_starves_no_direction():
    losses = 2 + np.random.default_rng(0).normal(0, 0.005, (200, 3))
    gains, shares = after_probes(*losses[:10].tolist()), []
    for each in losses[10:].tolist():
        gains = gains.after(each)
        shares.append(gains.shares(EVEN, THIRDS))
    assert np.mean(shares, axis=0) == pytest.approx(THIRDS, abs=0.02)
    assert np.min(shares) > 0.2 and np.max(shares) < 0.45


def test_probes_grow_rarer_with_their_cost_with_the_directions_and_as_the_run_goes_on():
    assert ProbeSchedule.of([1000, 1000, 10], batch_pairs=1000).interval == 75
    assert ProbeSchedule.of([1000, 1000, 10], batch_pairs=20).interval == 175
    assert ProbeSchedule.of([20] * 200, batch_pairs=1000).interval == 5000
    due = [step // 100 for step in range(1, 5000) if ProbeSchedule(100).is_due(step)]
    assert due == [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48]


def test_without_a_signal_the_shares_are_the_first_ones():
    balance = Balance(np.array([1000.0, 100, 10]), max_repeats=5)
    first = balance.by_temperature(2)
    flat, rising = [[2.0, 2.0, None]] * 3, [[2.0 + n, 2.0 + n, None] for n in range(9)]
    for losses in (flat, rising):
        assert after_probes(*losses).shares(balance, first) == pytest.approx(first)


def test_the_mean_of_directions_has_each_ones_tokenizer_and_can_be_resampled():
    references = {"fr": ["le chat dort sur le lit", "un chien court dans la rue"], "zh": ["猫在床上睡觉了"]}
    found = {"fr": ["le chat dort sur le sol", "un chien court dans la rue"], "zh": ["猫在床上睡觉"]}
    metrics = MeanOfDirections({f"en>{code}": Metrics([lines], code) for code, lines in references.items()})
    expected = [
        sacrebleu.corpus_bleu(found[code], [references[code]], tokenize=tokenizer).score
        for code, tokenizer in (("fr", "13a"), ("zh", "zh"))
    ]
    lines = found["fr"] + found["zh"]
    assert list(metrics.by_direction("bleu", lines).values()) == pytest.approx(expected)
    statistics = metrics.statistics("bleu", lines)
    assert metrics.resample("bleu", [statistics]).score == pytest.approx(np.mean(expected))
    assert metrics.score_of("bleu", statistics[2]) == pytest.approx(expected[1])


def test_two_hundred_directions_fit_a_screen():
    scores = {f"en>l{n}": float(n) for n in range(200)}
    assert on_one_line(scores) == "en>l199 199.0, en>l198 198.0, en>l197 197.0, 194 others, " + on_one_line(
        {f"en>l{n}": float(n) for n in (2, 1, 0)}
    )
    table = in_a_table({"BLEU": scores, "test": dict.fromkeys(scores)}, "summary.json")
    assert len(table) == 22 and table[0].split() == ["Direction", "BLEU"] and "180 others" in table[11]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("directions")
    return NO_DEMO | {
        "data.train": write_pair(folder, ["en", "fr"], range(300)),
        "data.extra": [{"corpus": write_pair(folder, ["en", "de"], range(300, 340), "small")}],
        "data.valid": write_files(folder, ["en", "fr", "de"], range(400, 405), "valid"),
        "data.test": write_files(folder, ["en", "fr"], range(500, 504), "test"),
        "data.directions": NAMES,
        "quality.scorer": "none",
        "curriculum.competence": "none",
        "train.max_steps": STEPS,
        "train.checkpoint_every": None,
    }


@pytest.fixture(scope="module")
def trained(keys, tmp_path_factory):
    return runs.train(tmp_path_factory.mktemp("run"), runs.small(keys))


def logged_shares(run):
    return {row.step: row.shares for row in run.metric_rows() if row.shares}


def test_the_summary_has_each_direction_and_the_mean_is_the_runs_score(trained):
    run, summary = trained
    directions = summary["directions"]
    assert [directions[name]["pairs"] for name in NAMES] == [300, 300, 40]
    assert summary["valid_chrf"] == pytest.approx(np.mean([directions[name]["chrf"] for name in NAMES]))
    losses = [math.log(directions[name]["perplexity"]) for name in NAMES]
    assert math.log(summary["valid_perplexity"]) == pytest.approx(np.mean(losses))
    assert [directions[name]["test_chrf"] is None for name in NAMES] == [False, False, True]

    (sources, references), translator = (
        run.open_corpus().text("valid", 2),
        raynmt.load(run.folder.path, precision="float64"),
    )
    translations = translator.for_languages("en", "de").translate(sources, raw=True)
    assert translations == run.translations("valid")[10:]
    assert directions["en>de"]["chrf"] == pytest.approx(sacrebleu.corpus_chrf(translations, [references]).score)


def test_competence_moves_the_shares_alike_on_another_layout_and_after_a_pause(trained, keys, tmp_path):
    run, _ = trained
    shares = logged_shares(run)
    assert shares[1] != shares[STEPS]
    other, _ = runs.train(tmp_path, runs.small(keys | {"parallel.replicas": 2}), pause_at=100)
    runs.train(tmp_path, runs.small(keys))
    assert logged_shares(other).items() >= shares.items()
    np.testing.assert_allclose(*([row.loss for row in each.metric_rows()] for each in (other, run)), rtol=1e-6)


def test_a_sample_of_the_validation_set_is_shared_equally(trained):
    sampled = with_validation_sample(trained[0].open_corpus(), 7)
    assert [origin(text)[0] for text in sampled.text("valid")[1]] == ["fr", "fr", "en", "en", "de", "de"]
    assert (sampled.manifest.valid_pairs, len(sampled.text("test")[0])) == (6, 8)


@pytest.mark.parametrize(("directions", "pairs"), [(2, 1000), (4, 960), (50, 40), (200, 20)])
def test_by_default_more_directions_validate_on_fewer_pairs(trained, directions, pairs):
    corpus = trained[0].open_corpus()
    many = [dataclasses.replace(corpus.manifest.directions[0], set_sizes={"valid": 1000})] * directions
    corpus = dataclasses.replace(corpus, manifest=dataclasses.replace(corpus.manifest, directions=many))
    assert with_validation_sample(corpus, None).manifest.valid_pairs == directions * pairs


def test_status_the_report_and_mlflows_names_show_each_direction(trained, tmp_path):
    run, summary = trained
    shown = CliRunner().invoke(app, ["status", str(run.folder)]).stdout
    assert f"{summary['directions']['en>de']['chrf']:.2f}" in next(x for x in shown.splitlines() if "en>de" in x)
    raynmt.report([run.folder.path], out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "BLEU in each of 2 directions" in page and "Share of the pairs of each direction" in page
    assert {"share/en-to-de", "valid_chrf/fr-to-en"} <= _with_allowed_names(run.metric_rows()[-1].numbers()).keys()
    assert _final_metrics(summary)["test_chrf/en-to-fr"] == summary["directions"]["en>fr"]["test_chrf"]


def test_the_report_holds_each_seeds_share_until_it_changes():
    seeds = [SimpleNamespace(metrics={"share": each}) for each in ({1: 0.5, 30: 0.2}, {1: 0.5, 20: 0.4, 40: 0.1})]
    steps, shares = Arm.held_curve(SimpleNamespace(runs=seeds), "share")
    assert (steps.tolist(), shares.tolist()) == ([1, 20, 30, 40], [[0.5, 0.5, 0.2, 0.2], [0.5, 0.4, 0.4, 0.1]])


def test_evaluate_scores_every_direction_that_the_set_has(trained, keys):
    run, summary = trained
    options = {"test_set": keys["data.valid"], "raw": True, "precision": "float64"}
    scores = raynmt.evaluate(run.folder.path, **options)
    for metric in ("chrf", "perplexity"):
        assert scores[metric] == pytest.approx(summary[f"valid_{metric}"])
        for name in NAMES:
            assert scores["directions"][name][metric] == pytest.approx(summary["directions"][name][metric])
    assert list(raynmt.evaluate(run.folder.path, source_lang="en", **options)["directions"]) == ["en>fr", "en>de"]
    test_set = json.dumps(keys["data.test"], default=str)
    shown = CliRunner().invoke(app, ["evaluate", str(run.folder), "--test-set", test_set]).stdout
    assert "fr>en" in shown and "en>de" not in shown
    with pytest.raises(InputError, match="--glossary is for one direction"):
        raynmt.evaluate(run.folder.path, test_set=keys["data.valid"], glossary={"a": "b"})


def test_the_default_sweep_sets_competence_against_temperatures(keys):
    space = search_space(load_config("demo", keys))
    assert space["balance.by"] == ["temperature", "competence"] and 1 in space["balance.temperature"]
    assert "balance.by" not in search_space(load_config("demo", {}))


@pytest.mark.parametrize("sizes", [[1000], [2], [40] * 200, [3000, 1, 1, 7, 500]])
def test_replicas_divide_the_searches_and_score_each_sentence_once(sizes):
    dealt = _deal_rows(sizes, 8)
    for size, by_replica in zip(sizes, dealt, strict=True):
        assert sorted(row for rows in by_replica.values() for row in range(size)[rows]) == list(range(size))
    for replica in range(8):
        own = [len(range(size)[each[replica]]) for size, each in zip(sizes, dealt, strict=True) if replica in each]
        assert len(own) <= 25 and all(own) and sum(own) <= 2 * math.ceil(sum(sizes) / 8)
