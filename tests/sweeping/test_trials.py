import csv

import pytest

from raynmt import InputError
from raynmt.config.loading import load_config
from raynmt.storage import Location
from raynmt.sweeping.folder import SweepFolder
from raynmt.sweeping.trials import Trial, fixed_trials, search_space


def test_arms_run_once_for_each_seed_beside_a_baseline():
    arms = {"plain": {"curriculum": {"lambda_w": 0}}, "words": {"vocab.size": 900}}
    trials = fixed_trials(load_config("tiny", {"sweep.arms": arms, "sweep.seeds": [3, 4]}))
    assert [trial.name for trial in trials[:4]] == ["baseline-seed3", "plain-seed3", "words-seed3", "baseline-seed4"]
    assert trials[4].overrides == {"curriculum.lambda_w": 0, "train.seed": 4}
    assert [trial.shares_corpus for trial in trials] == [True, True, False] * 2
    assert len(fixed_trials(load_config("tiny", {"sweep.arms": {"none": {"curriculum.competence": "none"}}}))) == 1


def test_a_mistake_in_a_sweep_is_found_before_any_trial():
    with pytest.raises(InputError, match=r"unknown key curriculum\.c00"):
        search_space(load_config("tiny", {"sweep.space": {"curriculum.c00": [0.1]}}))
    with pytest.raises(InputError, match=r"Unknown key train\.sed"):
        fixed_trials(
            load_config("tiny", {"sweep.arms": {"a": {"curriculum.competence": "none"}, "b": {"train.sed": 1}}})
        )


def test_pruning_spares_a_trial_until_its_competence_is_one(tmp_path):
    sweep, ours = SweepFolder(Location.of(tmp_path)), Trial("ours", "ours", {})
    for name, competence, bleu in [("a", 1, 10), ("b", 1, 20), ("c", 1, 30), ("early", 0.5, 90), ("also", 0.5, 90)]:
        sweep.record(rival := Trial(name, name, {}))
        sweep.run(rival).metrics.write_text(f'{{"step": 50, "competence": {competence}, "valid_bleu": {bleu}}}\n')

    def is_pruned(step, competence, bleu):
        return sweep.falls_behind(ours, "bleu", {"step": step, "competence": competence, "valid_bleu": bleu})

    assert [is_pruned(50, 1, 19), is_pruned(50, 1, 21), is_pruned(50, 0.9, 1), is_pruned(99, 1, 1)] == [1, 0, 0, 0]


def test_the_best_arm_is_the_best_on_average_and_text_stays_text(tmp_path):
    sweep = SweepFolder(Location.of(tmp_path))
    for name, bleu, c0 in [("lucky-1", 30, 0.1), ("lucky-2", 10, 0.1), ("steady-1", 24, 0.2), ("steady-2", 25, 0.2)]:
        summary = {"valid_bleu": bleu, "test_bleu": 50 - bleu}
        sweep.record(Trial(name, name[:-2], {"curriculum.c0": c0}, status="finished", summary=summary))
    sweep.record(Trial("odd", "odd", {"data.tag": "=1+1"}, status="failed", error='a "b",\nc'))
    assert sweep.conclude(load_config("tiny"))["best_trial"] == "steady-2"
    assert load_config(tmp_path / "best.yaml").curriculum.c0 == 0.2
    sweep.write_table()
    with (tmp_path / "trials.csv").open(newline="") as file:
        odd = list(csv.DictReader(file))[2]
    assert (odd["data.tag"], odd["error"]) == ("'=1+1", 'a "b",\nc')
