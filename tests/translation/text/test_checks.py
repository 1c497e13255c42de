import pytest

from raynmt.translation.text.checks.checker import Checker, check_line, check_loop
from raynmt.translation.text.sentence import Sentence
from raynmt.translation.text.spans import find_spans


@pytest.fixture
def violations(coverage):
    def violations(source, translation, languages=("en", "fr"), copies_names=True):
        return Checker(*languages, coverage, lambda: copies_names).violations(Sentence(source), translation)

    return violations


@pytest.mark.parametrize(
    ("source", "translation", "target_lang"),
    [
        ("1,000.50 at 10:05", "1\u202f000,50 à 10 h 5", "fr"),
        ("3 dogs and two cats", "Trois chiens et 2 chats", "fr"),
        ("20 dogs and eighty cats", "двадцать собак и 80 кошек", "ru"),
        ("25 dogs", "٢٥ كلبا", "ar"),
        ("At 5:30 p.m., 10.30 or 9:00", "À 17 h 30, 10 h 30 ou 9 heures", "fr"),
        ("In the 1990s, 2005-06 and the 20th century", "Dans les années 90, en 2005-2006 et au XXe siècle", "fr"),
        ("From 5-10 to -3, on 12/05/2024", "De 5 à 10 à −3, le 12.05.2024", "fr"),
        ("In 2005 300 left", "En 2005, 300 sont partis", "fr"),
        ("$2bn, or 5 to 6 million", "2 milliards de dollars, ou 5 à 6 millions", "fr"),
        ("1.5 million on May 5", "5月5日有150万", "zh"),
        ("32 KB, 5 mg, 20 °C and 7%", "32 ko, 5 milligrammes, 20 °C et 7 pour cent", "fr"),
        ("5 miles for 40 pounds", "5 milles pour 40 £", "fr"),
        ("8% of NGOs in Tiananmen Square", "8 % des NGO de la place Tiananmen", "fr"),
        ("Mr Putin met them.", "M. Poutine les a vus.", "fr"),
        ("Mr Putin met NATO.", "Путин встретил альянс.", "ru"),
    ],
)
def test_a_right_translation_passes_whatever_its_form(violations, source, translation, target_lang):
    assert violations(source, translation, ("en", target_lang)) == []


@pytest.mark.parametrize("languages", [("en", "fr"), ("", "")])
@pytest.mark.parametrize(
    ("source", "translation", "kind", "to_mask"),
    [
        ("Take 0.5 mg.", "Prenez 0,05 mg.", "numbers", "0.5 mg"),
        ("The pole is 1.05 m long.", "La perche mesure 1,5 m.", "numbers", "1.05 m"),
        ("Take 2.5 mg.", "Prenez 5,2 mg.", "numbers", "2.5 mg"),
        ("It fell to -5 degrees.", "Il a fait 5 degrés.", "numbers", "-5"),
        ("At 5:30 am", "À 17 h 30", "numbers", "5"),
        ("3 dogs", "Deux chiens", "numbers", "3"),
        ("7 by 7", "7", "numbers", "7"),
        ("See annex 1.", "Voir une annexe.", "numbers", "1"),
        ("Less CO2", "Moins de CO", "numbers", "CO2"),
        ("A bus", "Le bus 9", "numbers", None),
        ("It costs $40.", "Cela coûte 40 €.", "unit", "$40"),
        ("Take 5 mg and 10 g.", "Prenez 5 g et 10 mg.", "unit", "5 mg"),
        ("Take 5 mg.", "Prenez-en 5.", "unit", "5 mg"),
        ("Walk 5 miles.", "Marchez 5 km.", "unit", None),
        ("If a > b", "Si a < b", "character", ">"),
        ("It is in Łódź.", "C'est à ód.", "character", None),
        ("How is Mrs Bell?", "Comment va Mme cloche ?", "name", "Bell"),
        ("It left SWIFT.", "Il est parti.", "name", "SWIFT"),
        ("The dog runs to the old house now.", "Le dog runs to the old house now.", "untranslated", None),
        ("The dog runs to the house, and the man does not touch it at all.", "Le chien court.", "length", None),
    ],
)
def test_each_kind_of_violation_is_found_with_what_would_mend_it(
    violations, languages, source, translation, kind, to_mask
):
    violation = violations(source, translation, languages)[0]
    assert (violation.kind, violation.span and source[violation.span.start : violation.span.end]) == (kind, to_mask)


@pytest.mark.parametrize(
    ("source", "translation", "masked_words"),
    [
        ("Take 1,500 mg.", "Prenez 1,500 mg.", "1\u202f500 mg"),
        ("Take 0.5 mg.", "Prenez 5 mg.", "0,5 mg"),
        ("See section 4.4.", "Voir la rubrique.", "4.4"),
        ("It is 1,800.5 million.", "C'est peu.", "1\u202f800,5 millions"),
        ("It has 5 billion stars.", "Elle a 5 billions d'étoiles.", "5 milliards"),
    ],
)
def test_a_masked_number_has_its_value_in_the_target_language(violations, source, translation, masked_words):
    assert violations(source, translation)[0].span.text == masked_words


def test_either_of_two_equal_numbers_may_be_the_lost_one(violations):
    assert [violation.span.start for violation in violations("12 dogs in row 12", "Des chiens au rang 12")] == [0, 15]


def test_a_changed_unit_is_asked_for_by_its_name(violations):
    (violation,) = violations("Wait 5 days.", "Attendez 5 semaines.")
    assert (violation.term.words, violation.term.targets) == (range(2, 3), ("jours", "jour"))


def test_only_a_model_that_copies_names_is_trusted_to_change_one(violations):
    pair = "A dog runs to Kyrgyzstan.", "Un chien court au Kirghizistan."
    assert (violations(*pair), [violation.kind for violation in violations(*pair, copies_names=False)]) == (
        [],
        ["name"],
    )


@pytest.mark.parametrize(
    ("translation", "kinds"),
    [
        ("  - %2$d de <b>%1$s</b>\tici\n", []),
        ("  - %d de <b>%s</b>\tici\n", ["span"]),
        ("  - %s de %d</b>\tici\n", ["span"]),
        ("- <b>%s</b> de %d\tici\n", ["layout"]),
        ("  - <b>%s</b> de %d ici\n", ["layout"]),
        ("  - <b>%s</b> de %d\tici", ["layout"]),
    ],
)
def test_a_line_must_keep_its_spans_its_arguments_and_its_layout(translation, kinds):
    source = "  - <b>%s</b>'s %d\there\n"
    assert [
        violation.kind for violation in check_line(source, find_spans(source), ["<b>", "</b>"], translation)
    ] == kinds


@pytest.mark.parametrize(
    ("source", "translation", "loops"),
    [
        ("A dog.", "Un chien, chien, chien.", True),
        ("A dog.", "Un chien sur la plage un chien sur la plage.", True),
        ("A dog.", "我的狗的狗的狗。", True),
        ("We wash.", "Nous nous lavons, très très vite.", False),
        ("No, no, no!", "Non, non, non !", False),
    ],
)
def test_a_loop_is_a_repetition_that_the_source_lacks(source, translation, loops):
    assert (check_loop(source, translation) is not None) == loops


@pytest.mark.parametrize("translation", ["", "."])
def test_a_label_must_get_some_words(violations, translation):
    assert [each.message for each in violations("password", translation)] == ["the translation has no words"]
