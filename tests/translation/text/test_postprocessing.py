"""With a model's output and its alignment given by hand."""

import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raynmt.translation.text.postprocessing.draft import Draft
from raynmt.translation.text.preprocessing.masking import extract_inlines, is_word_like, mask
from raynmt.translation.text.sentence import Sentence, mask_words
from raynmt.translation.text.spans import Span, find_spans
from raynmt.translation.text.words import split_words

RED_CAR = "Une voiture rouge s'arrête."
RED_CAR_LINKS = [0, 2, 1, 3, 3, 3, 4]  # For each word above, its word in `A red car stops.`


def sentence_of(line):
    masked = mask(line, list(find_spans(line)), None)
    text, inlines = extract_inlines(masked)
    return Sentence(text, tuple(filter(is_word_like, masked.spans)), inlines)


def finish(line, output, links, placeholders=()):
    sentence = sentence_of(line)
    alignment = np.eye(len(split_words(sentence.text)))[links]
    return Draft(sentence, placeholders, output).finish(alignment, "fr")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("A <b>red</b> <i>car</i> stops.", "Une <i>voiture</i> <b>rouge</b> s'arrête."),
        ("A <b><i>red</i> car</b> stops.", "Une <b>voiture <i>rouge</i></b> s'arrête."),
        ("<p>A red car <b>stops</b>.</p>", "<p>Une voiture rouge <b>s'arrête</b>.</p>"),
        ("A [red](https://example.org) car stops.", "Une voiture [rouge](https://example.org) s'arrête."),
        ("🚗 A red car 🛑 stops 😀. 👍", "🚗 Une voiture rouge 🛑 s'arrête 😀. 👍"),
        ("A red car<br>stops.", "Une voiture rouge<br>s'arrête."),
        ("A&nbsp;red car® stops.", "Une&nbsp;voiture rouge® s'arrête."),
        ("A red car</b> <i>stops.", "Une voiture rouge</b> <i>s'arrête."),
    ],
)
def test_inline_elements_follow_their_words(line, expected):
    assert finish(line, RED_CAR, RED_CAR_LINKS) == (expected, [])


@pytest.mark.parametrize(
    ("line", "output", "links", "expected"),
    [
        ("Click <b>Save</b>.", "Cliquez sur Enregistrer.", [0, 1, 1, 1], "Cliquez sur <b>Enregistrer</b>."),
        ("A <b>Record Type</b> is", "Un type d'objet est", [0, 2, 1, 1, 3, 3], "Un <b>type d'objet</b> est"),
        ("Use <b>Stats</b> now", "Usez d'Analyse vite", [0, 0, 1, 1, 2], "Usez d'<b>Analyse</b> vite"),
        ("See <b>Cars (red)</b>.", "Voir Autos (rouges).", [0, 1, 2, 3, 4, 4], "Voir <b>Autos (rouges)</b>."),
        ("Then <b>Chatter</b> runs", "Puis Chatter va vite", [0, 1, 1, 2], "Puis <b>Chatter</b> va vite"),
        (
            "So <b>Red Cars</b> go",
            "Donc « voitures rouges » va",
            [0, 0, 2, 1, 1, 3],
            "Donc « <b>voitures rouges</b> » va",
        ),
    ],
)
def test_a_tag_takes_in_no_neighbouring_word(line, output, links, expected):
    assert finish(line, output, links) == (expected, [])


def test_spans_follow_their_placeholders_when_these_change_places():
    text, warnings = finish("{a} misses {b}.", "John manque à Tom.", [2, 1, 1, 0, 3], ("Tom", "John"))
    assert (text, warnings) == ("{b} manque à {a}.", [])
    assert finish("{a}在跑。", "Tom在跑。", [0, 1, 2, 3], ("Tom",))[0] == "{a}在跑。"


def test_two_masked_numbers_do_not_run_into_one():
    sentence = mask_words(Sentence("30 doses in 802"), [Span("quantity", 0, 2, "30"), Span("quantity", 12, 15, "802")])
    assert Draft(sentence, ["12", "25"], "12 25 doses").finish(None, "fr")[0] == "30, 802 doses"


def test_a_placeholder_that_comes_twice_gives_its_span_once():
    assert finish("{a} runs.", "Tom court Tom.", [0, 1, 2], ("Tom",))[0] == "{a} court."


def test_a_span_whose_placeholder_is_lost_is_kept_and_reported():
    text, (warning,) = finish("I see {a} here.", "Je vois ici.", [0, 1, 3, 4], ("Tom",))
    assert (text, warning.kind) == ("Je vois {a} ici.", "span")
    assert "{a}" in warning.message
    assert finish("{a} runs.", "Quelqu'un court.", [0, 1, 1, 1, 2], ("Someone",))[0] == "{a} court."


def test_tags_without_a_word_to_hold_are_kept_and_reported():
    text, warnings = finish("So <b>red</b> <i>cars</i> go", "Voitures", [2])
    assert sorted(span.text for span in find_spans(text)) == ["</b>", "</i>", "<b>", "<i>"]
    assert "<b>" in warnings[0].message


def _element(children):
    return st.tuples(st.sampled_from("biu"), st.lists(children, max_size=3)).map(
        lambda each: f"<{each[0]}>{' '.join(each[1])}</{each[0]}>"
    )


MARKUP = st.recursive(st.sampled_from(["dog", "red car", ",", "😀", "<br/>", "{x}"]), _element, max_leaves=8)


def _nesting(text):
    """Each element with its parent."""
    return sorted(
        (parent.tag, child.tag) for parent in ElementTree.fromstring(f"<r>{text}</r>").iter() for child in parent
    )


@settings(max_examples=150)
@given(st.lists(MARKUP, max_size=4), st.integers(0, 6), st.integers(0, 99))
def test_under_any_alignment_every_span_comes_once_and_tags_keep_their_nesting(parts, words, seed):
    line = " ".join(["The", *parts])
    sentence = sentence_of(line)
    alignment = np.random.default_rng(seed).dirichlet([0.2] * len(split_words(sentence.text)), words)
    text, _ = Draft(sentence, ["Tom"] * len(sentence.masked_spans), " ".join(["mot"] * words)).finish(alignment, "fr")
    assert _nesting(text) == _nesting(line)
    assert [text.count(span) for span in ("😀", "{x}")] == [line.count(span) for span in ("😀", "{x}")]
