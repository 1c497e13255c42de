"""Nothing that must be kept is lost, with the real t5-small and with a small model of Multi30k.

The small model translates little of this rightly, so only t5-small's wording is looked at.
"""

import random
import re

import pytest

import raynmt
from raynmt.translation.search.generator import Generator, Hypothesis
from tests.support import runs

# Each line, with what its translation must hold, and the English that it must not.
CASES = [
    ("Take 5 µg with water.", ["5 µg"], []),
    ("The temperature fell to −5 degrees.", ["−5"], []),
    ("The ticket costs ¥500.", ["¥500"], []),
    ("The value must be < 5.", ["< 5"], []),
    ("The limit is 20 °C ± 2 °C.", ["20 °C ± 2 °C"], []),
    ("Ms. Dvořák lives in Łódź.", ["Dvořák", "Łódź"], []),
    ("The sign says 東京 in red.", [" 東京 "], []),
    ("Add 1½ cups of milk.", ["1½"], []),
    ("The gap must be ≤ 5 mm.", ["≤ 5", "mm"], []),
    ("Only people aged ≥65 may enter.", ["≥65"], []),
    ("A dog runs on the **green** grass.", ["**"], ["green"]),
    ("A woman wears a _red_ dress.", [" _"], ["red"]),
    ("Run ``make clean`` before you open the ``docs`` folder.", ["``make clean``", "``docs``"], ["before"]),
    (r"Open the file C:\Games\notes.txt and read it.", [r"C:\Games\notes.txt"], ["read"]),
    ("Edit the file settings.yaml first.", ["settings.yaml"], []),
    (r"A dog runs\nand a cat sleeps.", [r"\n"], ["and"]),
    ("Look at the picture ![A red car](car.png) below.", ["![", "](car.png)"], ["red"]),
    ("A red dress\tA green hat", ["\t"], ["red", "green"]),
    (
        "<details open><summary>Read the terms</summary></details>",
        ["<details open><summary>", "</summary></details>"],
        [],
    ),
    ("<!DOCTYPE html>", ["<!DOCTYPE html>"], []),
    ("Watch <video controls>the film</video> now.", ["<video controls>", "</video>"], []),
    ("The page <b>%(title)s</b> was removed.", ["<b>%(title)s</b>"], []),
    ("I don`t know where he is and I can`t find him.", [], ["where"]),
    ("Fill in the form {use black ink and capital letters only} and send it to us.", ["{", "}"], ["black"]),
    ("The UN-backed plan is for CO2-intensive farms.", ["CO2"], ["CO2-intensive"]),
    (
        "{count, plural, one {# file was deleted} other {# files were deleted}}",
        ["{count, plural, one {", "} other {"],
        ["was", "were"],
    ),
    ("The bank was cut off from SWIFT last year.", ["SWIFT"], []),
    ("How is Mrs Bell?", ["Bell"], []),
    ("New Shop Opens on Wall Street", ["Wall Street"], []),
    ("ANNA: Welcome, Doctor Mason.", ["ANNA", "Mason"], []),
]
WORDING_OF_T5 = {
    "They have little love for Israel.": r".* Israel\.",
    "They met on Christmas Eve.": r".* Noel\.",
    "Are you sure?": r"(Est-ce|Êtes|Etes|Vous)\b.*",
    "Only people aged ≥65 may enter.": r".*âgées de ≥65 ans.*",
    "A dog runs on the **green** grass.": r".*herbe \*\*verte\*\*\.",
    "A woman wears a _red_ dress.": r"Une femme porte une robe _rouge_\.",
    "Watch <video controls>the film</video> now.": r"\w+ <video controls>le film</video> maintenant\.",
    "{n, plural, one {# file was deleted} other {# files were deleted}}": r".*\{# \w+ a été .*\{# \w+ ont été .*",
    "Show %s's last %d messages": r".*%2\$d derniers messages de %1\$s",
    "A room costs approx. forty euros, incl. breakfast.": r"[^.]+ (quarante|40) euros[^.]+déjeuner\.",
    "The dose is 1,500 mg, or 0.5 g.": r".*1\s500 mg.*0,5 g\.",
    "REFACTO AF SOLVENT PRE-FILLED SYRINGE LABEL": r".*ÉTIQUETTE.*REFACTO.*|.*REFACTO.*ÉTIQUETTE.*",
    "CANCEL": "ANNUL[A-Z]+",
    "Press <Enter> to go on, or type <your name> here.": r"\w+ (sur )?<Enter> pour .* <votre nom> ici\.",
    "TAKE 5 mg EVERY DAY": r"[A-Z ]+ 5 mg [A-Z ]+",
}


@pytest.fixture(scope="module")
def t5(t5_small, tmp_path_factory):
    raynmt.import_model(t5_small, out=(folder := tmp_path_factory.mktemp("t5") / "model"), target_lang="fr")
    return raynmt.load(folder, device="cpu")


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    keys = {"data.train": [f"{runs.DATA}/multi30k/train.{side}" for side in ("en", "fr")], "data.valid": None}
    keys |= {"data.test": None, "data.source_lang": "en", "data.target_lang": "fr", "quality.scorer": "none"}
    keys |= {"vocab.size": 2000, "model.width": 64, "model.inner": 128, "curriculum.competence": "none"}
    keys |= {"train.max_steps": 300, "train.batch_tokens": 1000, "train.learning_rate": 0.01}
    keys |= {"train.precision": "float32", "train.checkpoint_every": None}
    return raynmt.load(runs.train(tmp_path_factory.mktemp("captions"), keys)[0].folder.path, device="cpu")


@pytest.fixture(scope="module", params=["t5", pytest.param("captions", marks=runs.needs_corpora)])
def model(request):
    return request.getfixturevalue(request.param)


def test_signs_names_and_markup_survive_and_prose_is_translated(model):
    for (line, kept, english), translation in zip(CASES, model.translate([line for line, _, _ in CASES]), strict=True):
        assert [each for each in kept if each not in translation] == [], (line, translation)
        assert [each for each in english if re.search(rf"(?<![a-z]){each}(?![a-z])", translation)] == [], translation


def test_t5_gets_the_words_around_them_right_and_needs_no_warning(t5):
    for pattern, (best,) in zip(WORDING_OF_T5.values(), t5.search(WORDING_OF_T5), strict=True):
        assert (bool(re.fullmatch(pattern, best.text)), best.warnings) == (True, ()), best.text


FIRST, SECOND = "The old dog runs along the beach every morning,", "and the cat sleeps in the warm house all day."
LOOP = "Le le le le."


@pytest.mark.parametrize(
    ("line", "outputs", "expected"),
    [
        ("Take 5 mg.", {"Take 5 mg.": ["Prenez 5 g.", "Prenez 5 mg."]}, "Prenez 5 mg."),
        ("Take 0.5 mg.", {"Take 0.5 mg.": ["Prenez 5 mg."], "Take 12.": ["Prenez 12."]}, "Prenez 0,5 mg."),
        ("We walked 5 miles.", {"We walked 5 miles.": ["Nous avons marché 5 km."]}, "Nous avons marché 5 miles."),
        ("password", {"password": ["", "."], "Password": ["Mot de passe"]}, "mot de passe"),
        ("THE DOG RUNS", {"The dog runs": [LOOP], "THE DOG RUNS": ["LE CHIEN COURT"]}, "LE CHIEN COURT"),
        (
            "Go to bldg7. Then wait.",
            {
                "Go to bldg7.": ["Allez à bldg7."],
                "Then wait.": [LOOP],
                "Go to bldg7. Then wait.": ["Allez à bldg7, puis attendez."],
            },
            "Allez à bldg7, puis attendez.",
        ),
        (
            f"{FIRST} {SECOND}",
            {f"{FIRST} {SECOND}": ["Le chien court."], FIRST: ["Le vieux chien court,"], SECOND: ["Et le chat dort."]},
            "Le vieux chien court, et le chat dort.",
        ),
    ],
    ids=["another hypothesis", "protected", "constraint", "capital", "original case", "unsplit", "halved"],
)
def test_each_repair_mends_what_the_search_got_wrong(t5, monkeypatch, line, outputs, expected):
    """The free search's `outputs` are given, since no real model makes each mistake on demand."""

    def generate(generator, sources, settings):
        return {source: iter([Hypothesis(text, -1.0, -1.0) for text in outputs[source]]) for source in sources}

    monkeypatch.setattr(Generator, "generate_lazily", generate)
    ((best,),) = t5.search([line])
    assert (best.text.replace("parcouru", "marché"), best.warnings) == (expected, ())


def test_a_raw_search_says_when_an_unknown_token_was_deleted(t5):
    ((best,),) = t5.search(["Are you sure?"], raw=True)
    assert (best.text, [each.kind for each in best.warnings]) == ("tes-vous sûr?", ["character"])


def test_markers_indents_outer_spaces_and_line_breaks_stay(model):
    frames = ["## {}", "- {}", "• {}", "    - {}", "a) {}", " {} \n", "\t{}\r\n", "{0}\n\n{0}\n", "1. {0}\u2028> {0}"]
    plain, *others = model.translate(frame.format("A dog runs on the beach.") for frame in ["{}", *frames])
    assert others == [frame.format(plain) for frame in frames]


def test_an_accelerators_marker_is_once_in_the_translation(model):
    labels = {"_Open": "Open", "Save &As...": "Save As...", "Save the fi&le": "Save the file"}
    for label, marked, plain in zip(labels, model.translate(labels), model.translate(labels.values()), strict=True):
        assert re.subn(r"[&_](?=\w)", "", marked) == (plain, 1), label


def values_taken(format_string):
    """For each argument in turn, the conversion that a C program would apply to it."""
    found = re.findall(r"%(?:(\d)\$)?([sd])", format_string)
    assert len({bool(number) for number, _ in found}) <= 1
    return [conversion for _, conversion in sorted(found, key=lambda each: each[0])]


def test_each_printf_argument_still_gets_its_own_value(model):
    lines = ["Deleting %s's %d files", "%s's %d files were deleted.", "Show %s's last %d messages"]
    assert [values_taken(each) for each in model.translate(lines)] == [["s", "d"]] * 3


def test_terms_with_capitals_are_found_in_a_title_and_bring_their_own_question_mark(model):
    terms = {
        "Smart Lock": "VerrouMalin",
        "Control Panel": "Panneau de configuration",
        "Are you sure?": "Êtes-vous sûr ?",
    }
    found = model.translate(["How to Set Up Smart Lock", "Open the Control Panel", "Are you sure?"], glossary=terms)
    assert [term in each for term, each in zip(terms.values(), found, strict=True)] == [True] * 3
    assert (found[2].count("?"), len(found[0].split()) <= 12) == (1, True)


def test_a_line_that_comes_back_untranslated_is_reported(t5):
    ((best,),) = t5.search(["Собака бежит по пляжу каждый день."])
    assert "untranslated" in {each.kind for each in best.warnings}


def test_a_word_or_a_code_of_a_megabyte_is_masked(model):
    for word in ("XK4821" * 170_000, "é" * 1_000_000):
        assert word in model.translate([f"A dog sees {word} there."])[0]


INSERTS = [
    *("≥18", "−40 °C", "¥300", "2½", "7 µl", "3 m²", "→", "®"),
    *("Đặng", "Şebnem Işık", "Ørsted", "Αθήνα", "서울"),
    *("4821", "-93", "907", "%s", "%d", "{user}", "%(count)s", "<br/>", "`ls -l`", r"D:\tmp\a.txt"),
]
SENTENCES = ["A man in a blue shirt is standing on a ladder.", "Two girls play with a dog.", "The woman reads a book."]


def test_whatever_is_put_into_a_sentence_comes_out(model):
    rng, lines, inserted = random.Random(0), [], []
    for _ in range(20):
        words, inserts = rng.choice(SENTENCES).split(), rng.sample(INSERTS, rng.randint(1, 3))
        opening, closing = rng.choice([("<b>", "</b>"), ("**", "**"), ("", ""), ("", "")])
        place = rng.randrange(len(words) - 1)
        words[place] = opening + words[place] + closing
        for insert, place in zip(
            inserts, sorted(rng.sample(range(len(words)), len(inserts)), reverse=True), strict=True
        ):
            words.insert(place, insert)
        lines.append(rng.choice(["", "  ", "- "]) + " ".join(words) + rng.choice(["", "\n"]))
        inserted.append([*inserts, *filter(None, (opening, closing))])
    for line, inserts, translation in zip(lines, inserted, model.translate(lines), strict=True):
        assert values_taken(translation) == values_taken(line), (line, translation)
        plain = re.sub(r"%\d\$", "%", translation).replace("4 821", "4821")
        assert [each for each in inserts if plain.count(each) < line.count(each)] == [], (line, translation)
        assert re.findall(r"^[ -]+ |\n", translation) == re.findall(r"^[ -]+ |\n", line)
