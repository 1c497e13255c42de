"""Pre- and post-processing, with the demo's models, which have never seen a capital word, a tag or a digit."""

import json

import pytest

import raynmt
from raynmt.data import demo
from raynmt.evaluation import robustness
from raynmt.evaluation.metrics import make_bleu
from raynmt.evaluation.request import Decoding
from raynmt.translation.search.generator import Generator
from raynmt.translation.warning_log import LineWarning, WarningLog
from tests.support import runs

DOG, CHIEN = "The dog sees a cat.", "Le chien voit un chat."


@pytest.fixture(scope="module")
def translator(transformer):
    return raynmt.load(transformer)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{DOG} {DOG} {DOG}", f"{CHIEN} {CHIEN} {CHIEN}"),
        (DOG.upper(), CHIEN.upper()),
        (DOG.title(), CHIEN),
        ("The dog SEES a cat.", "Le chien VOIT un chat."),
        ("The\xa0dog\u2009 sees a  cat.", CHIEN),
        (f" {DOG}\t{DOG}\n", f" {CHIEN}\t{CHIEN}\n"),
        (f"{DOG} 😀", f"{CHIEN} 😀"),
        (f"{DOG.upper()} https://example.org/p/7", f"{CHIEN.upper()} https://example.org/p/7"),
        ("The <b>dog</b> sees a cat.", "Le <b>chien</b> voit un chat."),
        (f"<p>{DOG} {DOG}</p><p>{DOG}</p>", f"<p>{CHIEN} {CHIEN}</p><p>{CHIEN}</p>"),
        *((line, line) for line in ("😀", "https://example.org/p/7", "2024", "---", "<b>{x}</b>  %s", "")),
    ],
)
def test_each_kind_of_line_is_translated(translator, line, expected):
    assert translator.translate([line]) == [expected]


@pytest.mark.parametrize("names", [["transformer"], ["lstm"], ["transformer", "lstm"]])
def test_every_kind_of_model_keeps_spans_in_every_hypothesis(request, names):
    line = "{name} sees a <i>black</i> cat 🐈 in XK-4821-B. Write to anna@example.org."
    (hypotheses,) = raynmt.load([request.getfixturevalue(name) for name in names]).search([line], nbest=3)
    assert len(hypotheses) == 3
    for each in hypotheses:
        assert all(each.text.count(span) == 1 for span in ("{name}", "🐈", "XK-4821-B", "anna@example.org"))
        assert robustness.is_kept(each.text, ["<i>", "</i>"])


def test_plain_lines_get_what_raw_gives_and_raw_protects_nothing(translator):
    lines = [source for source, _ in demo.generate("demo:test")][:30]
    assert [each[0].text for each in translator.search(lines)] == translator.translate(lines, raw=True)
    assert "😀" not in translator.translate([f"{DOG} 😀"], raw=True)[0]


def test_a_glossarys_terms_take_the_place_of_the_models_words(translator):
    glossary = {"dog": "toutou", "XK-42": "modèle XK-42"}
    lines = [DOG, DOG.upper(), "The <b>dog</b> sees a cat.", "XK-42"]
    assert translator.translate(lines, glossary=glossary) == [
        "Le toutou voit un chat.",
        "LE TOUTOU VOIT UN CHAT.",
        "Le <b>toutou</b> voit un chat.",
        "modèle XK-42",
    ]
    assert translator.search([DOG], glossary={"dog": "chien"}) == translator.search([DOG])


def test_only_the_best_hypothesis_is_decoded_to_text_if_it_passes_the_checks(translator, monkeypatch):
    decoded, to_text = [], Generator.to_text
    monkeypatch.setattr(Generator, "to_text", lambda *given, **named: decoded.append(1) or to_text(*given, **named))
    assert (translator.translate([DOG], beam=5), len(decoded)) == ([CHIEN], 1)


def test_a_program_is_advised_an_argument_for_an_unclear_glossary_and_not_a_flag(translator, tmp_path):
    (file := tmp_path / "terms.tsv").write_text("big dog\tgros toutou\ta pet\n")
    with pytest.raises(raynmt.InputError, match=r"(?<!--)glossary="):
        translator.translate([DOG], glossary=file)


def test_the_command_takes_a_glossary_and_names_the_lines_to_check(command, transformer, tmp_path):
    (tmp_path / "in").write_text(f"{DOG}\n" * 10 + "ο σκύλος βλέπει μια γάτα\n")
    (terms := tmp_path / "terms.csv").write_text("fr,en\ntoutou,dog\n")
    arguments = ["translate", transformer, "--input", tmp_path / "in", "--glossary", terms]
    code, output, errors = command(*arguments, "--warnings", tmp_path / "warnings")
    assert (code, output.count("toutou"), output.count("\n")) == (0, 10, 11)
    assert "Line 11: most of the text came back untranslated." in errors
    written = [json.loads(line) for line in (tmp_path / "warnings").read_text().splitlines()]
    assert [(each["line"], each["kind"]) for each in written] == [(11, "untranslated")]

    for mistake, message in [(["--raw"], "cannot take effect"), (["--output", terms], "also an input")]:
        code, _, errors = command(*arguments, *mistake)
        assert (code, message in errors) == (2, True)


DOCUMENTS = {
    "app.po": ("a PO", '# A note.\nmsgid ""\n"Open"\nmsgstr ""\n'),
    "job.xlf": ("an XLIFF", '<?xml version="1.0"?>\n<xliff version="1.2">\n'),
    "page.html": ("an HTML", '<!DOCTYPE html>\n<html lang="en">\n'),
    "guide.md": ("a Markdown", "# Start\n\n```sh\nmake\n```\n"),
    "film.srt": ("a subtitle", "1\n00:00:01,000 --> 00:00:03,500\nHello.\n"),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_document_without_its_extension_is_refused(command, transformer, tmp_path, name):
    kind, content = DOCUMENTS[name]
    (file := tmp_path / "unnamed").write_text(content)
    code, _, errors = command("translate", transformer, "--input", file, "--output", tmp_path / "out")
    assert (code, f"is {kind} file" in errors, (tmp_path / "out").exists()) == (2, True, False)
    with pytest.raises(raynmt.InputError, match=f"is {kind} file"):
        raynmt.translate(transformer, content.splitlines())


def test_a_word_level_model_copies_the_words_that_it_lacks(tmp_path):
    keys = {
        "vocab.type": "word",
        "train.max_steps": 30,
        "data.train": "demo:valid",
        "data.valid": None,
        "data.test": None,
    }
    (translation,) = raynmt.translate(runs.train(tmp_path, keys)[0].folder.path, ["The zebra sees Kowalczyk."])
    assert ("zebra" in translation, "Kowalczyk" in translation, "<unk>" in translation) == (True, True, False)


def test_many_warnings_make_few_messages(caplog):
    log = WarningLog()
    log.add(LineWarning(line // 2, "numbers", "the numbers differ") for line in range(2, 4002))
    log.add([LineWarning(2001, "loop", "the translation loops")])
    log.close()
    assert len(caplog.messages) == 12
    assert caplog.messages[-2] == "Line 2001: the translation loops."
    assert caplog.messages[-1].startswith("2,000 lines have numbers that differ")


def test_the_robustness_table_shows_what_raw_loses(translator):
    sources, references = zip(*list(demo.generate("demo:test"))[:10], strict=True)
    measured = robustness.measure(translator, sources, [references], make_bleu("fr"), Decoding(beam=1))
    plain, *others = measured
    assert plain.raw == plain.default
    for row in others:
        if row.default.kept is None:
            assert row.default.bleu == pytest.approx(plain.default.bleu, abs=3), row.input
        else:
            assert (row.raw.kept, row.default.kept) == (0, 10), row.input
    assert others[2].raw.bleu < plain.raw.bleu / 2
    assert robustness.render(measured).splitlines()[-3].split()[-2:] == ["0.0%", "100.0%"]
