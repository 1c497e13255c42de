import random

import numpy as np
import pytest
import sacrebleu

import raynmt
from raynmt.corpus import demo
from raynmt.evaluation import comparison
from raynmt.evaluation.comparison import Arm, Comparison, Run, speed_up
from raynmt.evaluation.report import render

SCRIPT = "<script>alert(1)</script>"
SOURCES, REFERENCES = map(list, zip(*demo.generate("demo:test"), strict=True))
LENGTHS = np.array([len(source.split()) for source in SOURCES])
TEST_SET = comparison.TestSet("test", [f"{s} {SCRIPT}" for s in SOURCES], REFERENCES, "fr", {"length": LENGTHS})


def arm(name, error_rates, curve=(10, 20, 30, 29)):
    """One seed for each rate, with that share of the references' words wrong."""
    records = [{"step": 100 * n, "seconds": n, "valid_bleu": bleu} for n, bleu in enumerate(curve, 1)]
    runs = []
    for seed, rate in enumerate(error_rates):
        rng = random.Random(f"{name}{seed}")
        lines = [" ".join("x" if rng.random() < rate else word for word in line.split()) for line in REFERENCES]
        runs.append(Run(records, lines, max(curve), False))
    return Arm(name, None if name == "base" else "a curriculum", runs)


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        ([0.1] * 3, "ours is better than base, by +"),
        ([0.4] * 3, "ours is worse than base, by -"),
        ([0.2] * 3, "No difference"),
        ([0.0, 0.3, 0.15], "No difference"),  # Ahead on average, but by one lucky seed.
    ],
)
def test_the_verdict(rates, verdict):
    assert Comparison([arm("ours", rates), arm("base", [0.2] * 3)], TEST_SET).verdict().startswith(verdict)


def test_validation_picks_the_challenger_and_scores_are_sacrebleus():
    arms = [arm("base", [0.2]), arm("best on test", [0.0]), arm("best on validation", [0.3], (40,))]
    challenger = Comparison(arms, TEST_SET).challenger
    translations, hardest = arms[2].runs[0].translations, np.argsort(LENGTHS, stable=True)[67:]
    assert challenger.arm is arms[2]
    assert challenger.bleus == pytest.approx([sacrebleu.corpus_bleu(translations, [REFERENCES]).score])
    third = sacrebleu.corpus_bleu([translations[row] for row in hardest], [[REFERENCES[row] for row in hardest]])
    assert challenger.thirds["length"][2] == pytest.approx(third.score)


def test_speed_up_as_liu_et_al_define_it():
    base = arm("base", [0])
    assert speed_up(arm("ours", [0], (15, 30, 35, 36)), base) == 1.5
    assert speed_up(arm("ours", [0], (15, 25, 29, 29.9)), base) is None


def test_sentences_and_names_stay_text():
    page = render(Comparison([arm("base", [0.2]), arm(f"$a_$ {SCRIPT}", [0.1])], TEST_SET), [SCRIPT])
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(1)") > 10
    assert "http" not in page.replace("data:image", "").split("base64,")[0]


def test_a_report_of_two_runs(command, transformer, lstm, tmp_path):
    code, output, _ = command("report", transformer, lstm, "--out", tmp_path / "report.html")
    assert code == 0
    assert output.startswith("lstm0 is worse than transformer0")
    assert output.strip() in (tmp_path / "report.html").read_text()
    with pytest.raises(raynmt.InputError, match="neither a run nor a sweep"):
        raynmt.report(tmp_path, out=tmp_path / "report.html")
