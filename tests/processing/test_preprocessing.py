import pytest

from raynmt.config.schema import VocabConfig
from raynmt.corpus.vocabulary_learning import learn
from raynmt.processing.preprocessing import Preprocessor
from raynmt.processing.spaces import clean_spaces
from raynmt.processing.words import SLOT

CORPUS = [
    "The dog runs to Paris with John, and I do not touch it.",
    "A man from NASA isn't in the house of a dog with COVID-19 now.",
    "Der Hund und der Mann sind in einem Haus.",
]


@pytest.fixture(scope="module")
def vocabulary():
    return learn(CORPUS * 5, [], VocabConfig(size=400), [])[0].source


@pytest.fixture
def read(vocabulary):
    """What the model would read of a line. Text that is only copied is in a list."""

    def read(line, language="en"):
        segments = Preprocessor(vocabulary, language).segments(line, None, lambda sentence: [sentence])
        return [[each.content] if isinstance(each.content, str) else each.content.text for each in segments]

    return read


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Dr. Smith left the U.S. on Jan. 5.", "It cost $3.50!", "Did he use Node.Js?"]),
        ("en", ['"Stop!" he said.', "a dog runs.", 'A sign says "Go home. Now."']),
        ("en", ['He said: "The dog is here.', 'The cat is not."', "Then he left."]),
        ("fr", ["M. Dupont est là !", "Il part."]),
        ("de", ["Am 3. Oktober kam z. B. der Hund.", "Er ging."]),
        ("zh", ["我很高兴。", "他说：“好。”", "你呢？"]),
        ("ja", ["「ねこだ。」と言った。", "はい！"]),
        ("", ["A dog runs.", "A cat sleeps."]),
    ],
)
def test_a_line_is_split_into_its_sentences(read, language, sentences):
    assert read(("" if language in ("zh", "ja") else " ").join(sentences), language) == sentences


def test_a_long_line_loses_no_sentence_between_the_splitters_windows(read):
    sentences = [f"Mr. Smith has {number} dogs." for number in range(500)]
    assert read(" ".join(sentences)) == sentences
    assert read("猫。" * 3000, "zh") == ["猫。"] * 3000


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("THE DOG RUNS TO PARIS WITH JOHN.", "The dog runs to Paris with John."),
        ("A MAN FROM NASA ISN'T IN THE U.S. NOW", "A man from NASA isn't in the U.S. now"),
        ("The Dog Runs To Paris With John", "The dog runs to Paris with John"),
        ("A Man in the House of NASA", "A man in the house of NASA"),
        ("I do not TOUCH NASA.", "I do not touch NASA."),
        ("DER HUND UND DER MANN SIND IN EINEM HAUS.", "Der Hund und der Mann sind in einem Haus."),
    ],
)
def test_capitals_get_the_case_that_the_vocabulary_knows(read, line, expected):
    assert read(line) == [expected]


@pytest.mark.parametrize(
    ("line", "language"),
    [("John and the Dog.", "en"), ("Ein Dog in Paris", "de"), ("他在NASA工作。", "zh"), ("It is COVID-19.", "en")],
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
        ("On {day}/{month} we&#39;re at the caf&eacute;.", [f"On {SLOT} we're at the café."]),
        ("It is XQJZK-19.", [f"It is {SLOT}."]),
        ("A dog runs.The man sits.", ["A dog runs.", "The man sits."]),
        ("1. Open it", [["1."], "Open it"]),
    ],
)
def test_the_model_never_reads_a_protected_span(read, line, expected):
    assert read(line) == expected


def test_odd_spaces_become_plain_unless_french_typography_and_the_model_want_them():
    assert clean_spaces("\u200eA\xa0 do\xadg\u2009runs\tfar\u3000") == "A dog runs far"
    assert clean_spaces("Un\xa0chien\xa0! 1\xa0000\u202f?", known_spaces="\xa0") == "Un chien\xa0! 1\xa0000 ?"
    assert clean_spaces("می\u200cخواهم") == "می\u200cخواهم"
