import shlex

import pytest

from raynmt.errors import InputError, on_command_line
from raynmt.translation.text.glossary import Glossary, as_glossary
from raynmt.translation.text.words import split_words

TERMS = {"dog": "chien", "hot dog": "hot-dog", "dog food bowl": "gamelle", "Apple": "Apple Inc.", "机器": "machine"}


def found(glossary, line, ignore_case=False):
    return [term.targets[0] for term in glossary.find(split_words(line), ignore_case)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Dog, DOG and dog's", ["chien"] * 3),
        ("Dogs, underdog and dog-like", []),
        ("A hot dog and a dog", ["hot-dog", "chien"]),
        ("A hot dog food bowl", ["gamelle"]),
        ("An apple from Apple", ["Apple Inc."]),
        ("这台机器和dog", ["machine", "chien"]),
    ],
)
def test_terms_match_whole_words_and_the_longest_wins(line, expected):
    assert found(Glossary(TERMS.items()), line) == expected


def test_case_tells_terms_apart_unless_the_text_has_lost_it():
    glossary = Glossary([("turkey", "dinde"), ("Turkey", "Turquie"), ("Bill", "Guillaume")])
    assert found(glossary, "A turkey in Turkey, a bill") == ["dinde", "Turquie"]
    assert found(glossary, "a bill", ignore_case=True) == ["Guillaume"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one.tsv", "XK-42\tXK-42-FR\n"),
        ("codes.csv", "".join(f"XK-{number},XK-{number}-FR\n" for number in range(50))),
        ("turned.csv", "fr,note,en\nXK-42-FR,new,XK-42\n,to do,cat\n"),
        ("terms.jsonl", '{"en": "XK-42", "fr": "XK-42-FR"}\n'),
        ("terms.po", 'msgid "XK-42"\nmsgstr "XK-42-FR"\n'),
    ],
)
def test_a_glossary_is_read_as_a_corpus_is(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert found(as_glossary(tmp_path / name, "en", "fr"), "A cat has XK-42.") == ["XK-42-FR"]


def test_a_glossary_may_be_two_files(tmp_path):
    (source := tmp_path / "terms.en").write_text("dog\n")
    (target := tmp_path / "terms.fr").write_text("toutou\n")
    for given in ([source, target], f"[{source}, {target}]"):
        assert found(as_glossary(given, "en", "fr"), "A dog.") == ["toutou"]


def test_the_advice_for_an_unclear_table_is_a_flag_that_works(tmp_path):
    (file := tmp_path / "my terms.tsv").write_text("big dog\tgros toutou\ta pet\n")
    with on_command_line(), pytest.raises(InputError) as error:
        as_glossary(file, "en", "fr")
    (advice,) = [word for word in shlex.split(str(error.value).partition(" or the like")[0]) if "--glossary=" in word]
    assert found(as_glossary(advice.removeprefix("--glossary="), "en", "fr"), "big dog")


@pytest.mark.parametrize(
    ("given", "message"), [({"dog": " "}, "blank side"), ({"dog": 1}, "text to text"), ("{a: 1}", "names no corpus")]
)
def test_a_wrong_glossary_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        as_glossary(given, "en", "fr")
