"""`--memory` in `translate`, `evaluate` and `report`."""

import json
from pathlib import Path

import pytest
import sacrebleu

import raynmt

PAIRS = [
    ("Good morning to you all.", "Bonjour à vous tous, mes amis."),
    ("Good night to you all.", "Dormez bien, vous tous."),
    ("The dog sees a cat on the hill.", "Le loup voit un chat sur la colline."),
    ("Zebras run", "Les zèbres courent"),
]
SOURCES, REFERENCES = map(list, zip(*PAIRS, strict=True))
MEMORY = [
    PAIRS[0],
    (SOURCES[1], "Bonne nuit\nà vous tous."),
    ("The dog sees a fox on the hill.", "Le loup voit un renard sur la colline."),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"src": SOURCES, "ref": REFERENCES}.items():
        Path(name).write_text("".join(f"{line}\n" for line in lines))
    Path("memory.jsonl").write_text("".join(json.dumps({"en": en, "fr": fr}) + "\n" for en, fr in MEMORY))


def read_matches():
    return [json.loads(line) for line in Path("matches").read_text().splitlines()]


def test_translate_keeps_one_line_for_each_and_says_how_close_each_match_was(command, transformer):
    arguments = ["translate", transformer, "--input", "src", "--memory", "memory.jsonl"]
    code, output, errors = command(*arguments, "--matches", "matches")
    assert (code, output.split("\n")[:2], output.count("\n")) == (0, [REFERENCES[0], "Bonne nuit à vous tous."], 4)
    assert "2 as stored, and 0 adapted. Best matches: 2 at 100%, 1 at 85-99%" in " ".join(errors.split())
    matches = read_matches()
    assert [(each["line"], each["similarity"]) for each in matches] == [(1, 100), (2, 100), (3, 88), (4, 0)]
    assert (matches[2]["source"], matches[2]["target"], matches[2]["is_stored"]) == (*MEMORY[2], False)

    Path("matches").unlink()
    assert raynmt.translate(transformer, SOURCES, memory="memory.jsonl", matches="matches")[1] == MEMORY[1][1]
    assert read_matches() == matches


def test_a_documents_matches_have_its_line_numbers(transformer):
    Path("guide.md").write_text(f"# {SOURCES[3]}\n\n{SOURCES[0]}\n")
    raynmt.translate_file(transformer, "guide.md", "done.md", memory="memory.jsonl", matches="matches")
    assert [(each["line"], each["is_stored"]) for each in read_matches()] == [(1, False), (3, True)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("translate MODEL --input src --matches matches", "Name one with --memory"),
        ("translate MODEL --input src --memory memory.jsonl --matches out --output out", "a file of its own"),
        ("translate MODEL --input src --memory memory.jsonl --matches memory.jsonl", "also an input"),
        ("translate MODEL --input src --memory missing.tmx", "does not exist"),
        ("evaluate MODEL --test-set src ref --memory memory.jsonl --output memory.jsonl", "also an input"),
        ("evaluate MODEL --test-set src ref --memory memory.jsonl --robustness", "Leave out --memory"),
        ("evaluate --reference ref --hypotheses ref --memory memory.jsonl", "Give it with --source"),
        ("report MODEL --out report.html --memory memory.jsonl", "Name a set with --test-set"),
    ],
)
def test_options_that_cannot_work_are_refused(command, transformer, arguments, message):
    code, _, errors = command(*(transformer if each == "MODEL" else each for each in arguments.split()))
    assert (code, message in " ".join(errors.split())) == (2, True)


def test_evaluate_scores_each_band_and_says_how_much_of_the_set_is_in_the_memory(command, transformer):
    arguments = ["evaluate", transformer, "--test-set", "src", "ref", "--hypotheses", "ref", "--memory", "memory.jsonl"]
    memory = json.loads(command(*arguments, "--json", "--output", "out")[1])["memory"]
    assert [memory[key] for key in ("units", "lines", "sources_in_memory", "pairs_in_memory")] == [3, 4, 2, 1]
    assert [(each["band"], each["lines"]) for each in memory["bands"]] == [("100", 2), ("85-99", 1), ("0-49", 1)]
    translations, (exact, near, _) = Path("out").read_text().splitlines(), memory["bands"]
    assert (translations[0], len(translations)) == (REFERENCES[0], 4)
    assert exact["bleu"] == pytest.approx([sacrebleu.corpus_bleu(translations[:2], [REFERENCES[:2]]).score, 100])
    assert near["pasted_chrf"] == pytest.approx(sacrebleu.corpus_chrf([MEMORY[2][1]], [REFERENCES[2:3]]).score)
    output = command(*arguments)[1]
    assert "the source of 2 of the 4 test lines (50.0%), and for 1 of them the reference too" in output
    assert f"{near['pasted_bleu']:.1f} / {near['pasted_chrf']:.1f}" in output


def test_the_report_has_the_bands(transformer):
    raynmt.report(transformer, out="report.html", test_set=["src", "ref"], memory="memory.jsonl")
    exact = raynmt.evaluate(transformer, test_set=["src", "ref"], memory="memory.jsonl")["memory"]["bands"][0]
    section = Path("report.html").read_text().partition("BLEU by best match in the memory")[2]
    assert ("2 of the 4 test lines" in section, f"<td>{exact['bleu'][0]:.1f}</td>" in section) == (True, True)
