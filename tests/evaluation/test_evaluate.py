"""`evaluate` on files and on several systems, and `report` on a test set that is named."""

import ast
import csv
import dataclasses
import json
import random
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

import raynmt
from raynmt.data import demo
from raynmt.evaluation import arms as arm_types
from raynmt.evaluation.arms import Arm, ArmRun
from raynmt.evaluation.comparison import Comparison
from raynmt.evaluation.metrics import Metrics
from raynmt.evaluation.report import render
from raynmt.evaluation.sentence_differences import mark_differences
from tests.support import runs

PAIRS = list(demo.generate("demo:test"))[:30]
SOURCES, REFERENCES = map(list, zip(*PAIRS, strict=True))


def corrupted(rate):
    rng = random.Random(rate)
    return [" ".join("x" if rng.random() < rate else word for word in line.split()) for line in REFERENCES]


def write(file, lines):
    file.write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {"src": SOURCES, "ref": REFERENCES, "good": corrupted(0.1), "near": corrupted(0.11), "bad": corrupted(0.4)}
    for name, lines in texts.items():
        write(tmp_path / name, lines)
    segments = '<tu><tuv xml:lang="fr"><seg>{1}</seg></tuv><tuv xml:lang="en"><seg>{0}</seg></tuv></tu>'
    write(tmp_path / "test.tmx", ["<tmx><header/><body>", *(segments.format(*pair) for pair in PAIRS), "</body></tmx>"])
    return tmp_path


def test_a_file_is_scored_without_a_model_and_without_torch():
    arguments = ["-X", "importtime", "-m", "raynmt", "evaluate", "--reference", "ref", "--hypotheses", "good", "--json"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert not {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & {"torch", "ray", "mlflow"}
    scores = json.loads(done.stdout)
    assert (scores["bleu"], scores["perplexity"]) == (sacrebleu.corpus_bleu(corrupted(0.1), [REFERENCES]).score, None)


def test_python_is_advised_arguments_and_the_command_flags(command, folder, transformer):
    write(folder / "wide.tsv", ["big dog\tgros toutou\ta pet"])
    write(folder / "one", ["gros toutou"])
    with pytest.raises(raynmt.InputError) as error:
        raynmt.evaluate(test_set="wide.tsv", hypotheses="one")
    advice = ast.literal_eval(str(error.value).partition("Set test_set=")[2].partition(" or the like")[0])
    assert raynmt.evaluate(test_set=advice, hypotheses="one")["chrf"] == 100
    assert "--test-set=" in command("evaluate", "--test-set", "wide.tsv", "--hypotheses", "one")[2]

    with pytest.raises(raynmt.InputError, match="source_lang='en', target_lang='fr'"):
        raynmt.evaluate(test_set="test.tmx", hypotheses="good", source_lang="en", target_lang="de")
    with pytest.raises(raynmt.InputError, match="Set glossary="):
        raynmt.evaluate(transformer, "src", "ref", glossary="wide.tsv")
    with pytest.raises(raynmt.InputError, match="Set glossary="):
        raynmt.translate(transformer, ["A dog."], glossary="wide.tsv", actors=1)  # This is checked before Ray starts.
    assert "--glossary=" in command("translate", transformer, "--input", "src", "--glossary", "wide.tsv")[2]


def test_several_systems_get_sacrebleus_intervals_and_a_copy_is_no_different(command, folder):
    shutil.copy("good", "copy")
    names = ["good", "near", "bad", "copy"]
    scores = raynmt.evaluate(references="ref", hypotheses=names)
    systems = [(name, (folder / name).read_text().splitlines()) for name in names]
    metrics = {"": sacrebleu.BLEU(), " ": sacrebleu.CHRF()}
    _, expected = PairedTest(systems, metrics, [REFERENCES], "bs")()
    for key, metric in (("bleu", "BLEU"), ("chrf", "chrF2")):
        for ours, theirs in zip(scores["systems"], expected[metric], strict=True):
            assert (ours[key], ours[f"{key}_interval"]) == (theirs.score, pytest.approx(theirs.ci, abs=1e-4))
        assert scores["systems"][3][f"{key}_p_value"] == 1
    assert [scores["signature"], scores["chrf_signature"]] == [str(each.get_signature()) for each in metrics.values()]

    _, output, _ = command("evaluate", "--hypotheses", *names, "--reference=ref")
    assert [(row.split()[0], "*" in row) for row in output.splitlines()[1:5]] == [(n, n == "bad") for n in names]
    assert scores["signature"] in output


def test_evaluate_and_report_give_one_p_value_and_one_note_on_the_tokenizer(command):
    systems = raynmt.evaluate(references="ref", hypotheses=["good", "near"])["systems"]
    arms = [Arm(name, {}, [ArmRun(1, {}, corrupted(rate), 0)]) for name, rate in (("good", 0.1), ("near", 0.11))]
    test_set = arm_types.TestSet("test", SOURCES, REFERENCES, Metrics([REFERENCES], "fr"), {})
    assert 0.05 < systems[1]["bleu_p_value"] == Comparison(arms, test_set).challenger.difference.p_value < 1

    output = command("evaluate", "--reference", "ref", "--hypotheses", "good", "--target-lang", "th")[1]
    page = render(Comparison(arms, dataclasses.replace(test_set, metrics=Metrics([REFERENCES], "th"))), [])
    assert all("BLEU uses the tokenizer char" in each for each in (output, page))


def test_the_warnings_of_single_lines_do_not_bury_the_table(command, transformer, folder):
    write(folder / "src", [f"{source[:-1]} and the cat sees 1{n} dogs." for n, source in enumerate(SOURCES)])
    files = ["--source", "src", "--reference", "ref", "--beam", 1]
    _, _, errors = command("evaluate", transformer, transformer, "--compare", *files)
    assert (errors.count("Lines with a warning"), len(errors.splitlines())) == (2, 4)


def test_models_are_an_ensemble_unless_compared(command, transformer, lstm, folder):
    files = ["--source", "src", "--reference", "ref"]
    _, output, errors = command("evaluate", *files, transformer, lstm, "--output", "both", "--json")
    assert "2 models form one ensemble" in errors
    assert (folder / "both").read_text().splitlines() == raynmt.translate([transformer, lstm], SOURCES)
    assert json.loads(output)["bleu"] == raynmt.evaluate(references="ref", hypotheses="both")["bleu"]

    more = ["--compare", "--hypotheses", "good", "--output", "first", "second", "--json"]
    rows = json.loads(command("evaluate", transformer, lstm, *files, *more)[1])["systems"]
    assert [row["name"] for row in rows] == [transformer, lstm, "good"]
    alone = raynmt.evaluate(lstm, "src", "ref")
    assert [(row["bleu"], row["perplexity"]) for row in rows][1] == (alone["bleu"], alone["perplexity"])
    assert (folder / "second").read_text().splitlines() == raynmt.translate(lstm, SOURCES)


def test_a_model_translates_as_translate_does_and_its_robustness_is_measured(command, transformer, folder):
    lines = [f"{SOURCES[0]} {SOURCES[1]}".upper(), "The dog sees a cat."]
    files = runs.write_pairs(folder, zip(lines, REFERENCES, strict=False))
    write(folder / "terms.tsv", ["en\tfr", "dog\tloup"])
    outputs = set()
    for flags, options in (([], {}), (["--raw"], {"raw": True}), (["--glossary=terms.tsv"], {"glossary": "terms.tsv"})):
        assert command("evaluate", transformer, "--test-set", *files, *flags, "--output", "out")[0] == 0
        outputs.add(saved := (folder / "out").read_text())
        assert saved.splitlines() == raynmt.translate(transformer, lines, **options)
    assert len(outputs) == 3

    files = runs.write_pairs(folder, PAIRS[:2])
    output = command("evaluate", transformer, "--test-set", *files, "--robustness", "--beam", 1)[1]
    plain = re.search(r"^Plain +[\d.]+ +([\d.]+)$", output, re.MULTILINE)
    assert float(plain[1]) == pytest.approx(float(output.split()[1]), abs=0.06)


def test_a_test_set_may_have_any_form_of_a_corpus(command, transformer, folder):
    expected = raynmt.evaluate(transformer, "src", "ref", beam=1)
    with open("test.csv", "w", newline="") as file:
        csv.writer(file).writerows([("a", "b", "c"), *((source, source, target) for source, target in PAIRS)])
    for name, tag, lines in (("src.sgm", "srcset", SOURCES), ("ref.sgm", "refset", REFERENCES)):
        segments = [f'<seg id="{n}">{line}</seg>' for n, line in enumerate(lines)][:: -1 if tag == "refset" else 1]
        write(folder / name, [f'<{tag} setid="a">', '<doc docid="d">', *segments, "</doc>", f"</{tag}>"])
    for arguments in (
        ["--test-set", "test.tmx"],
        ["--source", "test.tmx"],
        ["--source", "test.tmx", "--reference", "test.tmx"],
        ["--test-set", "src", "ref"],
        ["--source", "src.sgm", "--reference", "ref.sgm"],
        ["--test-set", "{file: test.csv, columns: [b, c]}"],
    ):
        assert json.loads(command("evaluate", transformer, *arguments, "--beam", 1, "--json")[1]) == expected


def test_a_readers_advice_works_as_an_option(command, folder):
    write(folder / "test.jsonl", [json.dumps({"id": 1, "a": source, "b": target}) for source, target in PAIRS])
    code, _, errors = command("evaluate", "--test-set", "test.jsonl", "--hypotheses", "ref")
    assert (code, "data." in errors) == (2, False)
    assert command("evaluate", *shlex.split(errors.partition("as in ")[2]), "--hypotheses", "ref")[1][:8] == "BLEU 100"


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [
        ("我今天很高兴见到你 (OK)", "zh"),
        ("วันนี้ดีใจที่ได้พบคุณ", "char"),
        ("The word 猫 means a cat in Chinese", "13a"),
    ],
)
def test_the_script_picks_the_tokenizer_where_no_language_is_named(folder, text, tokenizer):
    write(folder / "ref", [text])
    write(folder / "good", [text[:-1]])
    scores = raynmt.evaluate(references="ref", hypotheses="good")
    assert f"tok:{tokenizer}|" in scores["signature"]
    assert scores["bleu"] > 75


def test_blank_lines_keep_their_place_and_are_named(command, folder):
    write(folder / "ref", ["", *REFERENCES[1:]])
    write(folder / "good", ["", *REFERENCES[1:-2], "", "", "", ""])
    _, output, errors = command("evaluate", "--source", "src", "--reference", "ref", "--hypotheses", "good")
    assert "ref: line 1 is blank" in errors
    assert "good: 2 lines are blank, first line 29" in errors
    expected = sacrebleu.corpus_bleu(["", *REFERENCES[1:-2], "", ""], [["", *REFERENCES[1:]]])
    assert output.startswith(f"BLEU {expected.score:.2f}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--reference ref", "nothing to score"),
        ("--reference ref --hypotheses good short", "short has 29 lines and the test set 30"),
        ("--reference short --hypotheses good", "good has 30 lines and the test set 29"),
        ("--reference ref --hypotheses good --beam 3", "--beam has no effect"),
        ("--reference ref --test-set test.tmx --hypotheses good", "in place of --source and --reference"),
        ("--test-set test.tmx --target-lang de --source-lang en --hypotheses good", "test.tmx"),
        ("--reference ref --hypotheses good --robustness", "--robustness has no effect"),
        ("MODEL --test-set test.tmx --robustness --raw", "both with and without --raw"),
        ("MODEL --reference ref", "Give it with --source"),
        ("MODEL --source src", "Name at least one file of references"),
        ("MODEL --source src --reference ref --output ref", "also an input"),
        ("MODEL --test-set test.tmx --output test.tmx", "also an input"),
        ("MODEL MODEL --test-set test.tmx --compare --output a", "names 1 files, and needs 2"),
        ("MODEL MODEL --test-set test.tmx --compare --output a a", "twice"),
        ("MODEL german --test-set test.tmx --compare", "that of german is de"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_lost(command, transformer, folder, arguments, message):
    write(folder / "short", REFERENCES[1:])
    description = shutil.copytree(f"{transformer}/model", folder / "german") / "model.json"
    description.write_text(description.read_text().replace('"fr"', '"de"'))
    before = {file: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    code, output, errors = command("evaluate", *arguments.replace("MODEL", transformer).split())
    assert (code, output, message in errors) == (2, "", True), errors
    assert {file: file.read_bytes() for file in folder.iterdir() if file.is_file()} == before


def test_a_report_compares_runs_of_different_corpora_and_a_model(command, transformer, lstm, folder):
    files = runs.write_pairs(folder, list(demo.generate("demo:train"))[:100])
    runs.train(folder / "other", {"data.train": files, "data.valid": None, "data.test": None, "train.max_steps": 2})
    shutil.copytree(f"{lstm}/model", folder / "bare")
    assert "--test-set" in command("report", transformer, "bare", "--out", "report.html")[2]

    code, output, _ = command("report", transformer, "bare", "other", "--test-set", "test.tmx", "--out", "report.html")
    assert code == 0
    assert re.fullmatch(r"bare is worse than transformer0 by .* The training of bare is not known here\.\n", output)
    page = (folder / "report.html").read_text()
    assert "30 sentences of test.tmx" in page
    for model in (transformer, "bare", "other"):
        assert f"<td>{raynmt.evaluate(model, 'src', 'ref')['bleu']:.2f}</td>" in page
    assert re.findall("<summary>(.*?)</summary>", page) == ["bare against transformer0", "other against transformer0"]
    assert "<mark>" in page


@pytest.mark.parametrize(
    ("first", "second", "marked"),
    [
        ("Un chien noir court.", "Un chat court .", [["chien noir "], ["chat "]]),
        ("我很高兴", "我不高兴", [["很"], ["不"]]),
    ],
)
def test_the_words_that_differ_are_marked(first, second, marked):
    sides = mark_differences(first, second)
    assert ["".join(span.text for span in side) for side in sides] == [first, second]
    assert [[span.text for span in side if span.differs] for side in sides] == marked
