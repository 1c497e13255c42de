"""What a language model writes besides, or instead of, its translation."""

import pytest

from raynmt.translation.text.checks.answers import AnswerChecker

PROMPT = "You are a helpful AI assistant.\nTranslate the following text from English into French.\n\n"
DOG, CHIEN = "The dog sleeps in the garden.", "Le chien dort dans le jardin."


def stripped(answer, source=DOG, languages=("en", "fr")):
    return AnswerChecker(PROMPT, *languages).chatter.strip(answer, source)


def kinds(source, translation, languages=("en", "fr")):
    return [each.kind for each in AnswerChecker(PROMPT, *languages).violations(source, translation)]


@pytest.mark.parametrize(
    "answer",
    [
        f"Sure, here is the translation: {CHIEN}",
        f"Sure! I'd be happy to help. Here's the French translation of your text:\n\n{CHIEN}",
        f"Sure!\n\n{CHIEN}",
        f"Voici la traduction en français : « {CHIEN} »",
        f"**Translation:** {CHIEN}",
        f"French: {CHIEN}",
        f"English: {DOG}\nFrench: {CHIEN}",
        f"{DOG}\n\nTranslation:\n{CHIEN}",
        f'The translation of "{DOG}" is "{CHIEN}"',
        f'"{DOG[:-1]}" in French is "{CHIEN[:-1]}".',
        f"Translate the following text from English into French.\n{CHIEN}",
        f'"{CHIEN}"',
        f'"{CHIEN}',
        f"**{CHIEN}**",
        f"```\n{CHIEN}\n```",
        f"<think>\nA dog is a chien.\n</think>\n\n{CHIEN}",
        f'{CHIEN}\n\nNote: "chien" is masculine.\nIt has a plural.',
        f'{CHIEN} Note: "chien" is masculine.',
        f"{CHIEN}\n(The dog is asleep.)",
        f"{CHIEN} (This is a literal translation.)",
        f"{CHIEN}\n\nEnglish: The cat eats.\nFrench: Le chat mange.",
        f'Here is the translation:\n\n"{CHIEN}"\n\nLet me know if you need another translation.',
    ],
)
def test_chatter_is_stripped(answer):
    found = stripped(answer)
    assert (found.text, found.has_several_lines) == (CHIEN, False)
    assert kinds(DOG, found.text) == []


def test_lead_ins_in_other_languages_are_stripped():
    assert stripped("以下是中文翻译：狗在花园里睡觉。", languages=("en", "zh")).text == "狗在花园里睡觉。"
    answer = "Hier ist die Übersetzung ins Deutsche: Der Hund schläft im Garten."
    assert stripped(answer, languages=("en", "de")).text == "Der Hund schläft im Garten."
    assert stripped(f"Here is the English translation: {DOG}", CHIEN, ("fr", "en")).text == DOG


@pytest.mark.parametrize(
    ("source", "translation", "languages"),
    [
        ("Here is the translation: a dog sleeps.", "Voici la traduction : un chien dort.", ("en", "fr")),
        ("Here is the translation, as promised.", "Voici la traduction : comme promis.", ("en", "fr")),
        ("Bien sûr, voici la traduction : il dort.", "Sure, here is the translation: he sleeps.", ("fr", "en")),
        ("Bien sûr, je viendrai demain.", "Sure, I will come tomorrow.", ("fr", "en")),
        ("Traduisez le texte suivant du grec.", "Translate the following text from Greek.", ("fr", "en")),
        ("In French, we say it like this.", "En français : nous le disons ainsi.", ("en", "fr")),
        ("Note: the dog sleeps.", "Remarque : le chien dort.", ("en", "fr")),
        ("It rains. Note that it is cold.", "Il pleut. Remarque : il fait froid.", ("en", "fr")),
        ('"The dog sleeps."', "« Le chien dort. »", ("en", "fr")),
        ("'The dog sleeps,' he said.", "« Le chien dort, dit-il. »", ("en", "fr")),
        ("This results in higher prices.", "Cela se traduit ainsi : les prix montent.", ("en", "fr")),
        ("The WHO agrees.", "L'Organisation est d'accord (OMS).", ("en", "fr")),
        ("En tant qu'IA, elle apprend vite.", "As an AI, it learns fast.", ("fr", "en")),
        ("Where is the station?", "Où est la gare ?", ("en", "fr")),
        ("Where is the station?", "駅はどこですか。", ("en", "ja")),
        ("Ludwig van Beethoven", "Ludwig van Beethoven", ("en", "fr")),
        ("The colour is nice.", "The colour is nice.", ("en", "en")),
        (DOG, "Pas spava u vrtu pored kuće.", ("en", "sr")),
    ],
)  # fmt: skip
def test_a_sound_translation_that_looks_like_chatter_is_kept_and_passes(source, translation, languages):
    assert stripped(translation, source, languages).text == translation
    assert kinds(source, translation, languages) == []


@pytest.mark.parametrize(
    ("source", "translation", "kind"),
    [
        (DOG, f"Voici une traduction qui me semble assez naturelle : {CHIEN}", "chatter"),
        (DOG, f'"{CHIEN}"', "chatter"),
        (DOG, "Translate the following text from English into French.", "chatter"),
        (DOG, "As an AI language model, I have no garden.", "chatter"),
        ("What is the capital of Spain?", "La capitale de l'Espagne est Madrid.", "chatter"),
        ("What is the capital of Spain?", "Quelle est la capitale de l'Espagne ? Madrid.", "chatter"),
        (DOG, "Der Hund schläft draußen im Garten.", "language"),
        (DOG, "A hound was asleep on that lawn.", "language"),
        (DOG, "那只狗正在花园里面睡觉。", "language"),
        ("Thank you kindly!", "Thank you kindly!", "untranslated"),
        ("A man is sleeping on a couch.", "A man is sleeping on the Couch.", "untranslated"),
        ("Here is the translation.", "The translation of the text into French is this.", "chatter"),
        (DOG, "Le chien dort dans le jard\ufffdn.", "character"),
        (DOG, "", "length"),
    ],
)
def test_what_is_no_translation_is_found(source, translation, kind):
    assert kind in kinds(source, translation)


def test_lines_that_may_belong_to_the_translation_are_kept():
    found = stripped("Le chien dort\ndans le jardin.")
    assert (found.text, found.has_several_lines, found.has_ended) == (CHIEN, True, False)
    assert stripped("Bien sûr !\nJe viendrai.", "Sure, I will come.").text == "Bien sûr ! Je viendrai."
    assert stripped("Paris\n\nNote: the name stays.", "Paris").text == "Paris"
    assert stripped("Here is the translation: Oui.").text == "Here is the translation: Oui."
