import inspect
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sacrebleu

import raynmt
from raynmt.cli import translating
from raynmt.data import demo
from raynmt.evaluation.metrics import make_bleu
from tests.support.runs import write_pairs


def test_one_line_out_for_each_line_in(command, transformer, tmp_path):
    lines = ["The dog sees a cat.", "", "  \t", "a\rb\x85c\u2028d\0", "</s>", "cat " * 300, "The dog sees a cat."]
    (tmp_path / "in").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    code, output, errors = command("translate", transformer, "--input", tmp_path / "in", "--beam", 2)
    translations = output.splitlines()
    assert code == 0
    assert [bool(line) for line in translations] == [bool(line.strip()) for line in lines]
    assert translations[0] == translations[-1] == "Le chien voit un chat."
    assert "Warning: A very long line" in errors


def test_an_output_file_is_replaced_only_when_complete(command, transformer, tmp_path):
    (tmp_path / "in").write_bytes(b"A dog.\n" * 20 + b"caf\xe9\n")
    (tmp_path / "out").write_text("earlier\n")
    code, _, errors = command("translate", transformer, "--input", tmp_path / "in", "--output", tmp_path / "out")
    assert (code, (tmp_path / "out").read_text()) == (2, "earlier\n")
    assert "in, line 21: not valid utf-8" in errors
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in", "out"]


def test_output_goes_through_a_link_and_into_a_named_pipe(command, transformer, tmp_path):
    (tmp_path / "in").write_text("The dog sees a cat.\n")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        assert command("translate", transformer, "--input", tmp_path / "in", "--output", tmp_path / name)[0] == 0
    assert os.read(reader, 99) == (tmp_path / "real").read_bytes() == b"Le chien voit un chat.\n"
    os.close(reader)


def test_a_pipe_gets_each_answer_at_once_from_a_moved_model_without_ray_or_mlflow(transformer, tmp_path):
    model = shutil.copytree(f"{transformer}/model", tmp_path / "moved")
    arguments = [sys.executable, "-X", "importtime", "-m", "raynmt", "translate", model]
    with (tmp_path / "imports").open("w") as imports:
        process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=imports, text=True)
    for source, target in [("The dog sees a cat.", "Le chien voit un chat."), ("", "")]:
        print(source, file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{target}\n"
    assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)
    imported = {line.rpartition("|")[2].strip() for line in (tmp_path / "imports").read_text().splitlines()}
    assert imported & {"torch", "ray", "mlflow", "datasets", "pandas", "torch._dynamo"} == {"torch"}


def test_evaluate_agrees_with_sacrebleu(command, lstm, tmp_path):
    sources, references = zip(*demo.generate("demo:test"), strict=True)
    source, first = write_pairs(tmp_path, zip(sources, references, strict=True))
    others = [reference.replace("Le ", "un ") for reference in references]
    _, second = write_pairs(tmp_path, zip(sources, others, strict=True), "other")
    translations = raynmt.translate(lstm, sources)
    scores = json.loads(command("evaluate", lstm, "--source", source, "--reference", first, second, "--json")[1])
    assert list(scores) == ["bleu", "chrf", "perplexity", "signature"]
    assert 0 < scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(translations, [references, others]).score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(translations, [references, others]).score)
    assert scores["signature"].startswith("nrefs:2|case:mixed|eff:no|tok:13a")
    output = command("evaluate", lstm, "--source", source, "--reference", first, "--lowercase", "--tokenize", "intl")[1]
    assert "case:lc|eff:no|tok:intl" in output


@pytest.mark.parametrize(("language", "text"), [("cmn", "我今天很高兴见到你"), ("ja-JP", "きょうはあえてうれしい")])
def test_scripts_without_spaces_never_score_zero_by_mistake(language, text):
    assert make_bleu(language).corpus_score([text[:-1]], [[text]]).score > 80


@pytest.mark.parametrize(("model", "width"), [("lstm", 2 * 2 * 32), ("transformer", 32)])
def test_embed_writes_a_row_for_each_line(command, tmp_path, request, model, width):
    model, lines = request.getfixturevalue(model), ["A dog sees $a_$ cat on the hill.", "", "A cat.", "猫"]
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in lines))
    files = ["--input", tmp_path / "in", "--output", tmp_path / "v.npy", "--plot", tmp_path / "v.png"]
    assert command("embed", model, *files) == (0, "", "")
    vectors = np.load(tmp_path / "v.npy")
    assert vectors.shape == (4, width)
    np.testing.assert_allclose(vectors, [raynmt.embed(model, [line])[0] for line in lines], atol=1e-5)
    assert (tmp_path / "v.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.json", '{"format_version": 99}', "format_version 99; this raynmt reads up to 3. Upgrade"),
        ("model.json", "{", "model.json is damaged"),
        ("model.safetensors", "x", "model.safetensors is missing or damaged"),
        ("vocabulary.model", "x", "vocabulary.model is missing or damaged"),
    ],
)
def test_a_damaged_model_is_named(command, transformer, tmp_path, file, content, message):
    model = shutil.copytree(f"{transformer}/model", tmp_path / "model")
    (model / file).write_text(content)
    (tmp_path / "input.txt").write_text("A dog.\n")
    code, _, errors = command("translate", model, "--input", tmp_path / "input.txt")
    assert code == 2
    assert message in errors


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full to simulate a full disk")
def test_a_full_disk_is_named_with_its_cure(command, transformer, tmp_path):
    (tmp_path / "in").write_text("A dog.\n")
    code, _, errors = command("translate", transformer, "--input", tmp_path / "in", "--output", "/dev/full")
    assert code == 1
    assert "/dev/full: No space left on device. Make room" in errors


def test_every_option_of_translate_is_a_keyword_of_the_function(command, transformer, tmp_path):
    (tmp_path / "in").write_text("A dog.\nThe cat sees a goat.\n")
    _, output, _ = command("translate", transformer, "--input", tmp_path / "in", "--nbest", 3)
    assert raynmt.translate(transformer, ["A dog.", "The cat sees a goat."], nbest=3) == output.splitlines()
    options = set(inspect.signature(translating.translate).parameters) - {"input_file", "output"}
    assert options <= set(inspect.signature(raynmt.translate).parameters)
