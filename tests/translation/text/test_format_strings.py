import pytest

from raynmt.translation.text import format_strings
from raynmt.translation.text.spans import find_spans


@pytest.mark.parametrize(
    ("line", "numbered"),
    [
        ("%s has %5.2f%% of %lld", "%1$s has %2$5.2f%% of %3$lld"),
        ("%.*s in %s", "%2$.*1$s in %3$s"),
        ("{} of {:.2f}", "{0} of {1:.2f}"),
        *((line, line) for line in ("only %s", "%2$s of %1$s", "%(a)s of %(b)s", "{a} of {b}", "%A_B% of %C_D%")),
    ],
)
def test_arguments_are_numbered_and_lose_their_numbers_if_their_order_stays(line, numbered):
    assert format_strings.number_arguments(line, find_spans(line)) == numbered
    assert format_strings.unnumber_arguments(numbered, find_spans(line)) == line


def test_arguments_that_change_places_keep_their_numbers():
    assert format_strings.unnumber_arguments("%2$s de %1$s", find_spans("%s's %s")) == "%2$s de %1$s"


@pytest.mark.parametrize(
    ("text", "prose"),
    [
        ("{n, plural, offset:1 =0 {No file} other {# files of {name}}}", ("No file", "{#} files of {name}")),
        (
            "{g, select, male {He has {n, plural, other {# dogs}}} other {#1}}",
            ("He has {n, plural, other {# dogs}}", "#1"),
        ),
        ("![A red car](car.png)", ("A red car",)),
        ("{use black ink, please}", ("use black ink, please",)),
    ],
)
def test_the_prose_inside_a_span_is_found_and_put_back(text, prose):
    (span,) = find_spans(f"See {text} now")
    embedded = format_strings.embedded_in(span)
    assert (embedded.prose, embedded.filled(prose)) == (prose, text)


def test_an_elision_does_not_quote_an_icu_argument():
    (span,) = find_spans("{n, select, other {of {name}}}")
    assert format_strings.embedded_in(span).filled(["d'{name}"]) == "{n, select, other {d’{name}}}"


def accelerator_of(line):
    return format_strings.find_accelerator(line, find_spans(line), lambda word: word == "file")


@pytest.mark.parametrize(
    ("label", "translation", "expected"),
    [
        ("_Open", "Ouvrir", "_Ouvrir"),
        ("Save &As...", "Enregistrer sous...", "&Enregistrer sous..."),
        ("Save the fi&le", "Sauver le fichier", "Sauver &le fichier"),
        ("Save the fi_le", "Écrire", "É_crire"),
        ("Pre_ferences", "Préférences", "Pré_férences"),
        ("&Show <b>%s</b>", "<b>%s</b> affiché", "<b>%s</b> &affiché"),
        ("&Open...", "打开...", "打开(&O)..."),
        ("&Open", "Открыть", "&Открыть"),
    ],
)
def test_an_accelerator_moves_to_the_translation(label, translation, expected):
    assert accelerator_of(label).put_into(translation) == expected


@pytest.mark.parametrize(
    "line",
    [
        "R&D at work",
        "Q & A",
        "A &amp; B",
        "Enter user_id",
        "Set max_length",
        "It has _id in it.",
        "A _red_ hat",
        "&a &b",
    ],
)
def test_other_ampersands_and_underscores_are_no_accelerators(line):
    assert accelerator_of(line) is None
