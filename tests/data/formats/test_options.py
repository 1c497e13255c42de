"""A reader's advice is in the terms in which the user named the corpus: a config key, a flag or an argument."""

import ast

import pytest

from raynmt import InputError
from raynmt.data.formats import read_pairs
from raynmt.data.formats.glossaries import read_terms
from raynmt.data.formats.options import Argument, ConfigKey, Flag, ReadOptions, parse_corpus
from tests.support.corpus_files import CASES, saved

TEST_SET, GLOSSARY = Flag("--test-set", has_language_flags=True), Flag("--glossary")


def refusal(file, origin, target_lang="fr"):
    with pytest.raises(InputError) as error:
        list(read_pairs(str(file), ReadOptions(origin, "en", target_lang)))
    return str(error.value)


@pytest.mark.parametrize(
    ("origin", "advice"),
    [
        (ConfigKey("data.train"), """, or set 'data.source_lang="en"' 'data.target_lang="fr"'"""),
        (
            ConfigKey("data.extra.1.corpus"),
            """, or set 'data.extra.1.source_lang="en"' 'data.extra.1.target_lang="fr"'""",
        ),
        (TEST_SET, ", or set --source-lang en --target-lang fr"),
        (GLOSSARY, "."),
        (Argument("test_set", has_language_arguments=True), ", or set source_lang='en', target_lang='fr'"),
        (Argument("glossary"), "."),
    ],
)
def test_other_languages_are_advised_only_where_they_can_be_set(origin, advice):
    assert refusal(CASES / "home.po", origin, "de").endswith(f"Give another file{advice}")


def test_a_flag_is_never_advised_a_config_key(tmp_path):
    """A file's own name is left as it is, even where it looks like one."""
    file = saved(tmp_path, "data.test.tsv", "Tea\tThé\n".encode("cp1252"))
    assert refusal(file, TEST_SET) == f"{file}, line 1: not valid utf-8. Save it as UTF-8."


def test_the_advice_for_an_argument_is_python_that_works(tmp_path):
    file = saved(tmp_path, "Ann's terms.tsv", "big dog\tgros toutou\ta pet\n")
    with pytest.raises(InputError) as error:
        read_terms(file, "en", "fr")
    literal = str(error.value).partition("Set glossary=")[2].partition(" or the like")[0]
    assert read_terms(ast.literal_eval(literal), "en", "fr") == [("big dog", "gros toutou")]


def test_a_flag_that_names_no_corpus_is_refused_with_the_unknown_key():
    with pytest.raises(
        InputError, match=r"--test-set names no corpus\. It must be \[source file.* It has no key colums\."
    ):
        parse_corpus({"file": "a.csv", "colums": [1, 2]}, "--test-set")
