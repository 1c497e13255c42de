import dataclasses
import json
import random
import re
import shutil

import numpy as np
import pytest
import sacrebleu

import raynmt
from raynmt.config.loading import load_config
from raynmt.data import demo
from raynmt.evaluation import arms as arm_types
from raynmt.evaluation.arms import Arm, ArmRun
from raynmt.evaluation.comparison import Comparison, speed_up
from raynmt.evaluation.metrics import Metrics
from raynmt.evaluation.report import render
from raynmt.evaluation.request import Decoding, SetLanguages
from raynmt.storage.location import Location
from raynmt.training.sweeps.results import gather_arms
from tests.support import runs

SCRIPT = "<script>alert(1)</script>"
SOURCES, REFERENCES = map(list, zip(*demo.generate("demo:test"), strict=True))
LENGTHS = np.array([len(source.split()) for source in SOURCES])
TEST_SET = arm_types.TestSet(
    "test", [f"{s} {SCRIPT}" for s in SOURCES], REFERENCES, Metrics([REFERENCES], "fr"), {"length": LENGTHS}
)
PLAIN = {"curriculum.competence": "none", "model.width": 64}
CURRICULUM = {"curriculum.competence": "sqrt", "curriculum.c0": 0.1, "model.width": 64}


def gather(folders):
    return gather_arms(list(map(Location.of, folders)), None, SetLanguages(), Decoding())


def arm(name, error_rates, curve=(10, 20, 30, 29), settings=None):
    """One seed for each error rate, with that fraction of the references' words wrong."""
    bleus = {100 * n: bleu for n, bleu in enumerate(curve, 1)}
    metrics = {"valid_bleu": bleus, **{name: {step: step for step in bleus} for name in ("step", "seconds", "loss")}}
    seeds = []
    for seed, rate in enumerate(error_rates):
        rng = random.Random(f"{name}{seed}")
        lines = [" ".join("x" if rng.random() < rate else word for word in line.split()) for line in REFERENCES]
        seeds.append(ArmRun(seed, metrics, lines, max(curve)))
    return Arm(name, settings or (PLAIN if name == "base" else CURRICULUM), seeds)


def with_runs(original, **changes):
    return dataclasses.replace(original, runs=[dataclasses.replace(run, **changes) for run in original.runs])


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        ([0.1] * 3, r"ours is better than base by [\d.]+ BLEU \(95% interval [\d.]+ to [\d.]+\)"),
        ([0.4] * 3, r"ours is worse than base by [\d.]+ BLEU \(95% interval [\d.]+ to [\d.]+\)"),
        ([0.2] * 3, "No difference.*"),
        ([0.0, 0.3, 0.15], "No difference.*"),  # Ahead on average, but by one lucky seed.
    ],
)
def test_the_verdict(rates, verdict):
    comparison = Comparison([arm("ours", rates), arm("base", [0.2] * 3)], TEST_SET)
    assert re.fullmatch(rf"{verdict}\. They differ in curriculum\.competence\.", comparison.conclusion())


def test_the_curriculum_is_not_credited_with_what_the_size_did():
    large = arm("large", [0.1], settings=CURRICULUM | {"model.width": 512})
    verdict = Comparison([arm("base", [0.4]), large], TEST_SET).conclusion()
    assert "in the curriculum and also in model.width, so this does not show what either did" in verdict
    assert "luck in training may explain it" in verdict


def test_models_that_ignore_their_source_get_no_verdict():
    fluent = with_runs(arm("ours", [0]), translations=REFERENCES[1:] + REFERENCES[:1])
    comparison = Comparison([arm("base", [1.0]), fluent], TEST_SET)
    assert comparison.results[1].bleu > 1
    assert comparison.conclusion().startswith("No verdict: no model has learnt")
    assert "95% interval" not in render(comparison, [])


def test_validation_picks_the_challenger_and_scores_are_sacrebleus():
    pruned = with_runs(arm("pruned", [0.1], (50,)), pruned=True)
    arms = [arm("base", [0.2]), arm("best on test", [0.0]), arm("best on validation", [0.3], (40,)), pruned]
    comparison = Comparison(arms, TEST_SET)
    challenger = comparison.challenger
    translations, hardest = arms[2].runs[0].translations, np.argsort(LENGTHS, stable=True)[67:]
    assert challenger.arm is arms[2]
    assert challenger.bleus == pytest.approx([sacrebleu.corpus_bleu(translations, [REFERENCES]).score])
    third = sacrebleu.corpus_bleu([translations[row] for row in hardest], [[REFERENCES[row] for row in hardest]])
    assert challenger.thirds["length"][2] == pytest.approx(third.score)
    assert (comparison.results[-1].arm, comparison.results[-1].difference) == (pruned, None)
    assert comparison.measures_speed_up


def test_scores_on_another_validation_set_choose_nothing():
    easier_set = dataclasses.replace(arm("other", [0.3], (90,)), validation_set="another")
    comparison = Comparison([arm("base", [0.2]), arm("first", [0.1]), easier_set], TEST_SET)
    assert (comparison.challenger.arm.name, comparison.measures_speed_up) == ("first", False)


def test_the_kept_share_is_drawn_once_an_arm_leaves_pairs_out():
    def page(*fractions):
        ours = arm("ours", [0.1])
        metrics = ours.runs[0].metrics | {"kept_share": dict(zip((100, 200), fractions, strict=True))}
        return render(Comparison([arm("base", [0.2]), with_runs(ours, metrics=metrics)], TEST_SET), [])

    assert "pairs that is kept" in page(1, 0.6)
    assert "pairs that is kept" not in page(1, 1)


def test_speed_up_as_liu_et_al_define_it():
    base = arm("base", [0])
    assert speed_up(arm("ours", [0], (15, 30, 35, 36)), base) == 1.5
    assert speed_up(arm("ours", [0], (15, 25, 29, 29.9)), base) is None


def test_sentences_and_names_stay_text_and_no_column_is_repeated():
    validation = dataclasses.replace(TEST_SET, name="valid", difficulties={"length": LENGTHS, "rarity": 2 * LENGTHS})
    hostile = arm(f"$a_$ {SCRIPT}", [0.1], settings=PLAIN | {"model.width": SCRIPT})
    page = render(Comparison([arm("base", [0.2]), hostile], validation), [SCRIPT])
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(1)") > 10
    assert "http" not in page.replace("data:image", "").split("base64,")[0]
    assert re.findall(r"<th>([^<]*BLEU[^<]*)</th>", page) == ["Validation BLEU"]
    assert re.findall(r">By ([^<]*)<", page) == ["length or rarity"]


def test_a_report_of_two_runs(command, transformer, lstm, tmp_path):
    code, output, _ = command("report", transformer, lstm, "--out", tmp_path / "report.html")
    assert code == 0
    assert output.startswith("lstm0 is worse than transformer0")
    assert "They differ in model.arch and model.reverse_source." in output
    page = (tmp_path / "report.html").read_text()
    assert output.strip() in page
    assert '<meta name="generator" content="raynmt">' in page[:512]
    assert 'alt="Training loss against updates"' in page
    assert re.findall(r'class="name">(\w+\.\w+)<', page) == ["model.arch", "model.reverse_source"]
    for run in (transformer, lstm):
        assert f"<td>{raynmt.dry_run(f'{run}/config.yaml')['parameters']:,}</td>" in page
    with pytest.raises(raynmt.InputError, match="neither a run nor a sweep"):
        raynmt.report(tmp_path, out=tmp_path / "report.html")


def test_an_arm_has_each_seed_once_and_one_corpus(transformer, tmp_path):
    def copy(name, overrides):
        folder = shutil.copytree(transformer, tmp_path / name)
        origin = json.loads((folder / "run.json").read_text())
        origin["config"] = load_config(folder / "config.yaml", overrides).model_dump(mode="json")
        (folder / "run.json").write_text(json.dumps(origin))
        return folder

    fewer_pairs = runs.write_pairs(tmp_path, list(demo.generate("demo:train"))[:300])
    corpus = runs.prepare(tmp_path / "corpus", {"data.train": fewer_pairs})
    smaller = copy("smaller", {"data.prepared": str(corpus.folder), "train.seed": 3})
    with pytest.raises(raynmt.InputError, match="no longer the corpus"):
        gather([smaller])
    origin = json.loads((smaller / "run.json").read_text())
    (smaller / "run.json").write_text(json.dumps(origin | {"identity": corpus.identity}))

    folders = [transformer, copy("seed", {"train.seed": 2}), copy("layout", {"parallel.stages": 2}), smaller]
    arms, _, _ = gather(folders)
    found = [(each.name, [run.seed for run in each.runs], each.repeats) for each in arms]
    assert found == [("transformer0", [1, 2], ["layout"]), ("smaller", [3], [])]
    assert arm_types.differing_keys(arms) == ["data.train"]

    corpus = runs.prepare(tmp_path / "mixed", {"data.extra": [{"corpus": fewer_pairs}]})
    extra = copy("extra", {"data.prepared": str(corpus.folder)})
    origin = json.loads((extra / "run.json").read_text())
    (extra / "run.json").write_text(json.dumps(origin | {"identity": corpus.identity}))
    assert arm_types.differing_keys(gather([Location.of(transformer), Location.of(extra)])[0]) == ["data.extra"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.hyp", None),
        ("test.hyp", b"One line.\n"),
        ("test.hyp", b"\xff\n"),
        ("summary.json", b"{}"),
        ("metrics.jsonl", b"{\n"),
        ("run.json", b'{"format_version": 1}'),
    ],
)
def test_a_damaged_run_gets_a_message_that_names_the_file(transformer, tmp_path, name, content):
    file = shutil.copytree(transformer, tmp_path / "run") / name
    file.unlink()
    if content:
        file.write_bytes(content)
    with pytest.raises(raynmt.InputError, match=name):
        raynmt.report(tmp_path / "run", out=tmp_path / "report.html")
