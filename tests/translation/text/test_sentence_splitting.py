import itertools

import pytest

from raynmt.translation.text.preprocessing.sentence_splitting import sentence_starts


def split(text, language):
    places = [0, *sentence_starts(text, language), len(text)]
    return [text[start:end].strip() for start, end in itertools.pairwise(places)]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Dr. Smith left the U.S. on Jan. 5.", "It cost $3.50!", "Did he use Node.Js?"]),
        ("en", ['"Stop!" he said.', "A dog runs.", 'A sign says "Go home. Now."']),
        ("en", ['He said: "The dog is here.', 'The cat is not."', "Then he left."]),
        ("en", ["Take 5 mg.", "Wait until 2019.", "iPhones are banned."]),
        ("fr", ["M. Dupont est là !", "Il part."]),
        ("de", ["Am 3. Oktober kam z. B. der Hund.", "Er ging 2019.", "Wir nicht."]),
        ("zh", ["我很高兴。", "他说：“好。”", "你呢？"]),
        ("ja", ["「ねこだ。」と言った。", "はい！"]),
        ("ka", ["ძაღლი დარბის.", "კატას სძინავს."]),
        ("", ["A dog runs.", "A cat sleeps."]),
    ],
)
def test_a_line_is_split_into_its_sentences(language, sentences):
    assert split(("" if language in ("zh", "ja") else " ").join(sentences), language) == sentences


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("km", ["ខ្ញុំទៅផ្សារ។", "គាត់នៅផ្ទះ។"]),
        ("am", ["ዛሬ ዝናብ አለ፡፡", "ነገ ፀሐይ ይወጣል፡፡"]),
        ("hy", ["Այսօր անձրև է:", "Վաղը արև կլինի:"]),
        ("el", ["Πού είσαι;", "Σε περιμένω στο σπίτι."]),
        ("bo", ["ང་འགྲོ་གི་ཡིན།", "ཁོ་སྡོད་ཀྱི་རེད།"]),
        ("my", ["မိုးရွာတယ်။", "ကျွန်တော် အိမ်မှာ နေတယ်။"]),
        ("hi", ["मैं घर जाता हूँ।", "वह यहाँ है।"]),
    ],
)
def test_each_scripts_own_full_stop_ends_a_sentence_even_if_the_language_is_not_named(language, sentences):
    assert split(" ".join(sentences), language) == split(" ".join(sentences), "") == sentences


@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        ("en", "The room costs approx. forty euros, incl. breakfast."),
        ("en", "The room costs approx. 40 euros, incl. VAT."),
        ("en", "Stir in 2 tbsp. of sugar and 3 oz. of butter."),
        ("en", '"It is late," Ms. Lane said to the driver.'),
        ("en", "The match starts at 7 p.m. ET on Friday."),
        ("en", "Yahoo! is a firm, as Art. 12 says."),
        ("fr", "Nous avons vu le Dr. Blanc hier."),
        ("de", "Wir wohnen im 3. Stock eines alten Hauses."),
        ("hr", "Trgovina je otvorena 2019. godine u centru."),
        ("nb", "Vi møtes 17. mai i parken."),
        ("et", "Pood avati 2015. aastal."),
        ("lv", "Veikals atvērts 2015. gadā."),
        ("tr", "Takım 2. sırada bitirdi."),
        ("ru", "Он живёт на ул. Ленина в г. Москва."),
        ("km", "តម្លៃឡើង ២.៧ ភាគរយ។"),
        ("my", "မိုးရွာလို့၊ ကျွန်တော် အိမ်မှာ နေတယ်။"),
    ],
)
def test_no_sentence_is_cut_in_the_middle(language, sentence):
    assert split(sentence, language) == split(sentence, "") == [sentence]


def test_a_long_line_loses_no_sentence_between_the_splitters_windows():
    sentences = [f"Mr. Smith has {number} dogs." for number in range(500)]
    assert split(" ".join(sentences), "en") == sentences
    assert split("猫。" * 3000, "zh") == ["猫。"] * 3000
