"""Model selection, on validation sets of each size."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest

import raynmt
from raynmt.config.directions import Direction
from raynmt.config.loading import load_config
from raynmt.data import demo
from raynmt.training.best_model import ModelSelection, ValidationOutcome
from raynmt.training.progress import TrainingState
from raynmt.training.validation import Evaluation
from tests.support import runs

PAIRS = list(demo.generate("demo:train"))


def outcome_of(pairs, best_rate, later_rate):
    """The outcome of a validation that gets this fraction of the words wrong, after a better one."""
    sources, references = map(list, zip(*PAIRS[:pairs], strict=True))
    manifest = SimpleNamespace(valid_pairs=pairs, directions=[], direction_of=lambda _: Direction("en", "fr"))
    corpus = SimpleNamespace(manifest=manifest, text=lambda _: (sources, references))
    selection = ModelSelection(SimpleNamespace(config=load_config("demo"), corpus=corpus))

    def evaluation(rate):
        rng = random.Random(rate)
        lines = [" ".join("x" if rng.random() < rate else word for word in line.split()) for line in references]
        return Evaluation(lines, True, selection.metrics.score("bleu", lines), 0, 1, "", np.zeros((pairs, 2)))

    best, later = sorted(map(evaluation, (best_rate, later_rate)), key=lambda each: -each.bleu)
    selection.record_improvement(state := TrainingState(1, 1), best)
    return selection.compare(state, later)


@pytest.mark.parametrize(
    ("pairs", "later_rate", "outcome"),
    [
        (10, 0.6, ValidationOutcome.INCONCLUSIVE),
        (100, 0.21, ValidationOutcome.INCONCLUSIVE),
        (100, 0.2, ValidationOutcome.NOT_IMPROVED),
        (100, 0.4, ValidationOutcome.WORSE),
        (500, 0.21, ValidationOutcome.WORSE),
    ],
)
def test_a_lower_score_counts_as_worse_only_where_the_set_can_show_it(pairs, later_rate, outcome):
    assert outcome_of(pairs, 0.2, later_rate) is outcome


def test_ten_held_out_pairs_neither_discard_the_edits_nor_stop_the_run(transformer, tmp_path, caplog):
    edits = [(source, f"Oui, {target}") for source, target in PAIRS[:200]]
    keys = {"train.init_from": transformer, "data.train": runs.write_pairs(tmp_path, edits), "decode.beam": 1}
    keys |= {"data.valid": runs.write_pairs(tmp_path, PAIRS[200:210], "valid"), "quality.scorer": "none"}
    keys |= {"train.learning_rate": 0.01, "train.batch_tokens": 400, "train.validate_every": 2}
    _, summary = runs.train(tmp_path / "run", keys, recipe="finetune")
    assert summary["valid_bleu"] < summary["initial"]["valid_bleu"]
    assert summary["best_step"] == summary["steps"] > 10
    assert "On 10 pairs that may be chance" in caplog.text
    assert raynmt.translate(tmp_path / "run", [edits[0][0]])[0].startswith("Oui,")


def test_training_scores_chinese_as_evaluate_does_and_a_run_that_did_not_resumes(tmp_path):
    pairs = [(source, "我今天很高兴" + "见到你们大家"[: 2 + len(source) % 4]) for source, _ in PAIRS[:120]]
    valid = runs.write_pairs(tmp_path, pairs[100:], "valid")
    keys = {"data.train": runs.write_pairs(tmp_path, pairs[:100]), "data.valid": valid, "data.test": None}
    keys |= {"data.source_lang": None, "data.target_lang": None, "data.check_text": False, "data.max_ratio": None}
    keys |= {"quality.scorer": "none", "curriculum.competence": "none", "train.learning_rate": 0.03}
    _, summary = runs.train(tmp_path / "run", keys | {"train.max_steps": 16})
    scores = raynmt.evaluate(tmp_path / "run", *valid, raw=True, precision="float64")
    assert 50 < summary["valid_bleu"] == scores["bleu"] < 100
    assert summary["signature"] == scores["signature"]

    description = json.loads((file := tmp_path / "run/model/model.json").read_text())
    description["trained"] |= {"valid_bleu": 0.0, "valid_signature": "tok:13a"}
    file.write_text(json.dumps(description))
    _, resumed = runs.train(tmp_path / "run", keys | {"train.max_steps": 18, "train.learning_rate": 30})
    assert (resumed["best_step"], resumed["valid_bleu"]) == (16, summary["valid_bleu"])
