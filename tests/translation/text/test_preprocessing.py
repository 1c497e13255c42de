import pytest

from raynmt.translation.text.glossary import Glossary
from raynmt.translation.text.preprocessing.model_input import InputBuilder, InputVariant
from raynmt.translation.text.preprocessing.segmentation import Preprocessor
from raynmt.translation.text.spans import find_spans
from raynmt.translation.text.truecasing import to_upper
from raynmt.translation.text.words import WORD_MASK, clean_spaces


@pytest.fixture
def sentences(coverage):
    """A line's sentences as a model of a small corpus gets them, and the text that is only copied."""

    def sentences(line, language="en", glossary=None):
        inputs = InputBuilder(coverage, language, str)
        segments = Preprocessor(coverage, language, str).segments(line, find_spans(line), glossary, lambda x: [x])
        return [
            each if isinstance(each, str) else inputs.build(each, InputVariant(is_truecased=each.case != "plain"))
            for each in (segment.content for segment in segments)
        ]

    return sentences


@pytest.fixture
def read(sentences):
    """What the model would read of a line. Text that is only copied is in a list."""
    return lambda *arguments: [[each] if isinstance(each, str) else each.text for each in sentences(*arguments)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("THE DOG RUNS TO PARIS WITH JOHN.", "The dog runs to Paris with John."),
        ("A MAN FROM NASA ISN'T IN THE U.S. NOW", "A man from NASA isn't in the U.S. now"),
        ("The Dog Runs To Paris With John", "The dog runs to Paris with John"),
        ("A Man in the House of NASA", "A man in the house of NASA"),
        ("DER HUND UND DER MANN SIND IN EINEM HAUS.", "Der Hund und der Mann sind in einem Haus."),
        ("THE DOG RUNS TO MR HOUSE.", "The dog runs to Mr House."),
        ("The Dog Runs to House Street", "The dog runs to House Street"),
    ],
)
def test_capitals_get_the_case_that_the_vocabulary_knows_and_names_keep_theirs(read, line, expected):
    assert read(line) == [expected]


def test_greek_capitals_have_no_accents():
    assert to_upper("Πού είσαι, Μάιος ή προϊόν; Été", "el") == "ΠΟΥ ΕΙΣΑΙ, ΜΑΪΟΣ Ή ΠΡΟΪΟΝ; ÉTÉ"


@pytest.mark.parametrize(
    ("line", "language"),
    [
        *((line, "en") for line in ("John and the Dog.", "It is COVID-19.", "How is Mrs House?", "I do not TOUCH it.")),
        ("Ein Dog in Paris", "de"),
    ],
)
def test_a_plain_line_reaches_the_model_as_it_is(read, line, language):
    assert read(line, language) == [line]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("A <b>dog</b> runs 😀.", ["A dog runs."]),
        ("<p>A dog</p><p>A man</p>", ["A dog", "A man"]),
        ("<b>D</b>ogs<br>run", ["Dogs run"]),
        ("A dog. https://example.org/A.B", ["A dog.", ["https://example.org/A.B"]]),
        ("On {day}/{month} we&#39;re at the caf&eacute;.", [f"On {WORD_MASK} we're at the café."]),
        ("It is XQJZK-19.", [f"It is {WORD_MASK}."]),
        ("A dog runs.The man sits.", ["A dog runs.", "The man sits."]),
        ("A **big _red_** dog", ["A big red dog"]),
    ],
)
def test_the_model_never_reads_a_protected_span(read, line, expected):
    assert read(line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("1. Open it", [["1. "], "Open it"]),
        ("  > - [ ] A dog \n", [["  > - [ ] "], "A dog", [" \n"]]),
        ("a dog\ta man", ["a dog", ["\t"], "a man"]),
        ("| a dog | a man |", [["| "], "a dog", [" | "], "a man", [" |"]]),
        ("A dog runs.\r\n\r\n(a) A man sits.\\n", ["A dog runs.", ["\r\n\r\n"], ["(a) "], "A man sits.", ["\\n"]]),
        ("A dog runs\n  to the house.", ["A dog runs to the house."]),
        ("dog\nman", ["dog", ["\n"], "man"]),
        ("17. mai is a day", ["17. mai is a day"]),
    ],
)
def test_layout_is_copied_and_only_a_wrapped_sentence_goes_on_across_it(read, line, expected):
    assert read(line) == expected


@pytest.mark.parametrize(
    ("line", "text", "masked_words"),
    [
        ("Take 5 µg now", "Take _ now", ["5 µg"]),
        ("From −5 to 20 °C ± 2 °C, or ≥65", "From _ to _, or _", ["−5", "20 °C ± 2 °C", "≥65"]),
        ("Antonín Dvořák is in 東京.", "_ is in _.", ["Antonín Dvořák", "東京"]),
        ("Add 1½ m² if a < b", "Add _ if a _ b", ["1½ m²", "<"]),
        ("Take <b>5</b> µg", "Take _ _", ["5", "µg"]),
        ("It isn’t “a ﬁle”—now…", 'It isn\'t "a file" - now...', []),
    ],
)
def test_what_the_model_cannot_read_is_masked_or_gets_a_plain_form(sentences, line, text, masked_words):
    (sentence,) = sentences(line)
    assert (sentence.text.replace(WORD_MASK, "_"), [masked.text for masked in sentence.masked_spans]) == (
        text,
        masked_words,
    )


def test_tags_and_terms_keep_their_words_when_others_are_masked(sentences):
    (sentence,) = sentences(
        "At −1.5 °C a <b>dog</b> runs to Łódź", "en", Glossary([("runs", "court"), ("Łódź", "Lodz")])
    )
    assert sentence.text == f"At {WORD_MASK} a dog runs to {WORD_MASK}"
    assert [inline.position for inline in sentence.inlines] == [3, 4]
    assert ([term.words for term in sentence.terms], sentence.masked_spans[1].text) == ([range(4, 5)], "Lodz")


def test_terms_are_looked_up_in_the_text_as_it_was_written(sentences):
    (sentence,) = sentences("A Man in the Dog House", "en", Glossary([("Dog House", "Niche")]))
    assert (sentence.text, [term.targets for term in sentence.terms]) == ("A man in the dog house", [("Niche",)])


def test_odd_spaces_become_plain_unless_french_typography_and_the_model_want_them():
    assert clean_spaces("\u200eA\xa0 do\xadg\u2009runs\tfar\u3000") == "A dog runs far"
    assert clean_spaces("Un\xa0chien\xa0! 1\xa0000\u202f?", known_spaces="\xa0") == "Un chien\xa0! 1\xa0000 ?"
    assert clean_spaces("می\u200cخواهم") == "می\u200cخواهم"
