import pytest

import raynmt
from raynmt.translation import long_lines
from tests.support import runs

LONG = "dog " * 250_000


@pytest.mark.parametrize(
    ("pieces", "line"),
    [
        (["我很高兴。", "你呢？", "OK。"], "我很高兴。你呢？OK。"),
        (["「ねこだ」", "", "と言った"], "「ねこだ」と言った"),
        (["他说：“好。”", "“走吧。”"], "他说：“好。”“走吧。”"),
        (["Il dit “oui.”", "Bien."], "Il dit “oui.” Bien."),
        (["안녕하세요.", "반갑습니다."], "안녕하세요. 반갑습니다."),
    ],
)
def test_pieces_are_joined_as_their_script_is_written(pieces, line):
    assert long_lines.join(pieces) == line


def test_a_long_line_comes_back_in_chinese_without_spaces(tmp_path):
    files = runs.write_pairs(tmp_path, [(f"Dog {letter}.", "狗。") for letter in "abcdefghijklmnopqrst"])
    keys = {"data.train": files, "data.valid": None, "data.test": None, "data.max_length": 5, "vocab.size": 270}
    runs.train(tmp_path / "run", keys | {"train.learning_rate": 0.05, "train.max_steps": 25, "data.max_length": 8})
    assert raynmt.translate(tmp_path / "run", ["Dog a. Dog b. Dog c. Dog d."])[0].replace("狗。", "") == ""


def test_whatever_must_read_a_line_whole_refuses_one_of_a_megabyte(command, transformer, tmp_path):
    for name, text in {"long": f"A dog.\n{LONG}\n", "short": "A dog.\nA cat.\n"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "list").write_text(f"0 ||| Un chien. ||| F= 0 ||| -1\n1 ||| {LONG} ||| F= 0 ||| -1\n")
    long, short = tmp_path / "long", tmp_path / "short"
    for arguments, origin in [
        (["embed", transformer, "--input", long, "--output", tmp_path / "v.npy"], "The input"),
        (["evaluate", transformer, "--source", long, "--reference", short], long),
        (["evaluate", transformer, "--source", short, "--reference", long], long),
        (["rescore", transformer, "--source", short, "--nbest", tmp_path / "list"], tmp_path / "list"),
        (["train", "demo", f"data.valid=[{short},{long}]", "--out", tmp_path / "run"], "data.valid"),
    ]:
        code, _, errors = command(*arguments)
        assert (code, f"{origin}, line 2: over 2,048 tokens" in errors) == (2, True), errors
    assert sorted(file.name for file in tmp_path.iterdir()) == ["list", "long", "short"]


def test_a_test_sentence_is_measured_in_the_vocabulary_that_is_learnt(tmp_path):
    keys = {"data.train": "demo:valid", "data.test": runs.write_pairs(tmp_path, [("猫" * 700, "Chat.")])}
    with pytest.raises(raynmt.InputError, match=r"data\.test, line 1: over 2,048 tokens"):
        runs.prepare(tmp_path / "corpus", keys | {"data.valid": None})


def test_a_translation_that_the_length_limit_ends_is_reported(tmp_path, transformer, caplog):
    raynmt.translate(transformer, ["The dog sees a cat."])
    assert caplog.text == ""
    files = runs.write_pairs(tmp_path, [(f"dog {letter}", "chien " * 40) for letter in "abcdefghijklmnopqrst"])
    keys = {"data.train": files, "data.valid": None, "data.test": None, "vocab.type": "word", "data.max_ratio": None}
    runs.train(tmp_path / "run", keys | {"train.learning_rate": 0.05})
    assert raynmt.translate(tmp_path / "run", ["", "dog a"]) == ["", " ".join(["chien"] * 16)]
    assert "Line 2: the translation reached the length limit" in caplog.text


def test_a_translation_that_is_rightly_long_gets_a_higher_limit(tmp_path):
    long = " ".join(first + second for first in "bcdf" for second in "aeiouy")
    files = runs.write_pairs(tmp_path, [(f"dog {letter}", long) for letter in "abcdefghijklmnopqrst"])
    keys = {"data.train": files, "data.valid": None, "data.test": None, "vocab.type": "word", "data.max_ratio": None}
    runs.train(tmp_path / "run", keys | {"train.learning_rate": 0.02, "train.max_steps": 150})
    translator = raynmt.load(tmp_path / "run")
    ((raw,),), ((default,),) = translator.search(["dog a"], raw=True), translator.search(["dog a"])
    assert (raw.is_cut, len(raw.text.split()), default.is_cut, default.text) == (True, 16, False, long)


def test_a_long_sentence_is_halved_only_between_clauses():
    first, second = "The dog that you saw on the beach last week runs,", "and the cat that I saw in the park, sleeps."
    assert long_lines.halve_at_a_clause(f"{first} {second}") == [first, second]
    assert long_lines.halve_at_a_clause(f"Well, {second}") == [f"Well, {second}"]
