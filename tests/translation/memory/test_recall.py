"""Translating with a memory, with the demo's models."""

import math
import re

import pytest

import raynmt
from raynmt.translation import attempts
from raynmt.translation.memory.leaks import LeakChecker
from raynmt.translation.memory.match import Match
from raynmt.translation.search import steering

DOG, CHIEN = "The dog sees a cat.", "Le chien voit un chat."
HELLO, SALUT = "Hello, dear friend.", "Salut\u202f!  Cher ami e\u0301mu"
MEMORY = {
    HELLO: SALUT,
    "Name: ": "Nom\xa0: ",
    "Name:": "Le nom :",
    "Delete 3 files.": "Supprimez 3 fichiers.",
    "Copy %s to %s.": "Dans %2$s, copiez %1$s.",
    "My cow finds this fox.": "Ma vache  déniche ce renard.",
}


@pytest.fixture(scope="module")
def translator(transformer):
    return raynmt.load(transformer)


def best(translator, line, memory=MEMORY, **options):
    return translator.search([line], memory=memory, **options)[0][0]


@pytest.mark.parametrize(
    ("line", "expected", "kind"),
    [
        (HELLO, SALUT, "stored"),
        ("Name: ", "Nom\xa0: ", "stored"),
        ("Name:", "Le nom :", "stored"),
        (f"  {HELLO.replace(' ', '  ')}\n", f"  {SALUT}\n", "stored"),
        (f"- {HELLO}\t{HELLO} {HELLO}", f"- {SALUT}\t{SALUT} {SALUT}", "stored"),
        (f"{DOG} {HELLO} {DOG}", f"{CHIEN} {SALUT} {CHIEN}", "model"),
        ("Delete 25 files.", "Supprimez 25 fichiers.", "adapted"),
        (f"{HELLO} Delete 25 files.", f"{SALUT} Supprimez 25 fichiers.", "adapted"),
        (f"<p>{HELLO}</p><p>{DOG}</p>", f"<p>{SALUT}</p><p>{CHIEN}</p>", "model"),
        ("My <g1>cow</g1> finds this fox.", "Ma <g1>vache</g1>  déniche ce renard.", "adapted"),
    ],
)
def test_what_the_memory_has_comes_back_as_stored(translator, line, expected, kind):
    found = best(translator, line)
    assert (found.text, found.warnings) == (expected, ())
    assert (found.match.is_stored, found.match.is_adapted) == (kind == "stored", kind == "adapted")
    assert (found.match.similarity == 100) == (kind == "stored")


def test_each_result_has_its_best_match(translator):
    lines = [HELLO, "My cow finds this dog.", "", "Zebras"]
    assert [each[0].match for each in translator.search(lines, memory=MEMORY)] == [
        Match(100, HELLO, SALUT, is_stored=True),
        Match(83, "My cow finds this fox.", MEMORY["My cow finds this fox."]),
        None,
        None,
    ]
    assert translator.search([DOG], memory={}) == translator.search([DOG])


def test_a_stored_sentence_never_takes_the_format_arguments_of_its_neighbour(translator):
    found = best(translator, "The dog sees %s. Copy %s to %s.")
    assert "Dans %2$s, copiez %1$s" not in found.text
    assert found.text.count("%") == 3


def test_the_model_fills_the_list_after_a_stored_translation(translator):
    (found,) = translator.search([DOG], nbest=3, memory={DOG: "Toutou voit minou."})
    assert [each.text for each in found[:2]] == ["Toutou voit minou.", CHIEN]
    assert [each.match.is_stored for each in found] == [True, False, False]


def test_a_stored_translation_is_kept_but_warned_of_if_it_breaks_a_rule(translator):
    found = best(translator, "Hi %s, dog", {"Hi %s, dog": "Salut, chien"}, glossary={"dog": "toutou"})
    assert (found.text, [each.kind for each in found.warnings]) == ("Salut, chien", ["memory", "memory"])
    with pytest.raises(raynmt.InputError, match="Leave out --raw or --memory"):
        translator.translate([DOG], raw=True, memory=MEMORY)


NEAR = {"The dog sees a cat in the garden.": "Le loup voit un chat dans le jardin."}


@pytest.mark.parametrize("names", [["transformer"], ["transformer", "lstm"]], ids="+".join)
def test_a_near_match_gives_its_term_but_not_what_differs(request, names):
    translator, line = raynmt.load([request.getfixturevalue(name) for name in names]), "The dog sees a cat on the hill."
    own = translator.translate([line])[0]
    assert "colline" in own
    assert translator.translate([line], memory=NEAR) == [own.replace(own.split()[1], "loup", 1)]


def test_a_near_match_steers_an_lstm_that_has_learnt_little(lstm):
    translator, line = raynmt.load(lstm), "The dog sees a cat in the garden!"
    assert "loup" not in translator.translate([line])[0]
    assert "loup" in translator.translate([line], memory=NEAR)[0]


def test_steering_goes_with_tags_placeholders_glossaries_and_lists(translator):
    line = "The <b>dog</b> sees a cat on the hill."
    (found,) = translator.search([line], nbest=3, memory=NEAR, glossary={"cat": "minou"})
    text, warned = found[0].text, [each.kind for each in found[0].warnings]
    assert (re.sub(r"<b>(.+)</b>", r"\1", text), len(found)) == ("Le loup voit un minou sur la colline.", 3)
    # The model would never write `loup` for `dog`, so whether it aligns the two depends on the CPU that trained it.
    assert "<b>loup</b>" in text or ("<b>" in text and warned == ["span"])
    found = best(translator, "The dog sees {name} on the hill.", {"The dog sees %s.": "Le loup voit %s."})
    assert ("loup" in found.text, found.text.count("{name}"), "%s" in found.text) == (True, 1, False)


def test_a_leak_that_gets_past_the_votes_is_repaired(translator, monkeypatch):
    monkeypatch.setattr(steering, "TOLERANCE", 100.0)
    monkeypatch.setattr(steering, "CLOSE_REACH", 100.0)
    negated = {"The dog never sees a cat.": "Le chien ne voit pas un chat."}
    assert best(translator, DOG, negated, beam=1).text == CHIEN
    monkeypatch.setattr(attempts, "LARGEST_LEAD", math.inf)
    monkeypatch.setattr(LeakChecker, "violations", lambda *_: [])
    assert " pas " in best(translator, DOG, negated, beam=1).text


def test_a_translation_that_fits_its_unit_better_than_its_source_is_made_without_the_unit(translator, monkeypatch):
    line = "The dog sees a cat on the hill."
    assert "loup" in best(translator, line, NEAR).text
    monkeypatch.setattr(attempts, "LARGEST_LEAD", -math.inf)
    assert best(translator, line, NEAR).text == translator.translate([line])[0]


def test_the_very_translation_of_a_unit_with_other_words_is_warned_of(translator):
    found = best(translator, DOG, {"The hound sees a cat.": CHIEN})
    assert (found.text, [each.kind for each in found.warnings]) == (CHIEN, ["memory"])


def test_a_unit_that_is_too_long_for_the_model_does_not_steer(translator):
    assert translator.translate([DOG], memory={"The dog sees a fox.": "loup " * 3000}) == [CHIEN]
