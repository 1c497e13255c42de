import gettext
import shutil
import subprocess

import polib
import pytest

from raynmt.documents.document import Languages
from raynmt.documents.po.catalogue import Catalogue
from raynmt.errors import InputError
from tests.documents.translators import EN_FR, NUMBERS, copying, saying, shouting

HEADER = r"""msgid ""
msgstr ""
"Language: fr\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=(n > 1);\n"

"""
TEMPLATE = r"""#, fuzzy
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#, c-format
msgid "One file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""
"""


def translated(entries, translate=shouting):
    return Catalogue(HEADER + entries, "a.po", EN_FR).translate(translate).text.removeprefix(HEADER)


def msgstr(flag, msgid, answer):
    (entry,) = polib.pofile(HEADER + translated(f'#, {flag}\nmsgid "{msgid}"\nmsgstr ""\n', saying(answer)))
    assert entry.fuzzy == bool(entry.msgstr) and (entry.msgstr or "left untranslated" in entry.tcomment)
    return entry.msgstr


def test_only_empty_entries_change():
    kept = (
        '# Mine\nmsgid   "a"\nmsgstr ""\n  "b"\n\n\n#, fuzzy\n#| msgid "x"\nmsgid "c"\nmsgstr "d"\n\n'
        'msgid "translator-credits"\nmsgstr ""\n\n#, c-format\n#~ msgid "old"\n#~ msgstr ""\n\n'
    )
    entry = '# Mine too\n#: a.c:1\n{}#| msgid "x"\nmsgctxt "menu"\nmsgid "\\n say \\"caf\\303\\251\\"\\n"\nmsgstr ""{}'
    expected = entry.format("#, fuzzy\n", '\n"\\n"\n" SAY \\"CAFÉ\\"\\n"')
    assert translated(kept + entry.format("", "")) == kept + expected


def test_warnings_are_comments_and_a_second_run_does_not_repeat_them():
    entry = '#, python-format\nmsgid "%s of %d"\nmsgstr ""\n'
    once = translated(entry, saying("%2$d de %1$s"))
    note = "# raynmt: left untranslated, since the translation reorders arguments that have no names: %2$d de %1$s\n"
    assert once == note + entry == translated(once, saying("%2$d de %1$s"))
    assert translated(once, saying("%s sur %d", warnings=(NUMBERS,))) == (
        f'# raynmt: {NUMBERS.message}\n#, fuzzy, python-format\nmsgid "%s of %d"\nmsgstr "%s sur %d"\n'
    )


@pytest.mark.parametrize(
    ("flag", "msgid", "answer", "expected"),
    [
        ("c-format", "%s of %d", "%2$d de %1$s", "%2$d de %1$s"),
        ("c-format", "%s of %d", "%d de %s", ""),
        ("c-format", "%s is all", "%s est 100 % de %n", "%s est 100 %% de %%n"),
        ("c-format", "%d%% done", "%d %% fait", "%d %% fait"),
        ("c-format", "%<PRIu64> of %s: %m", "{1} sur {2} : {3}", "%<PRIu64> sur %s : %m"),
        ("c-format", "%<PRIu64> of %s", "{2} a {1}", ""),
        ("no-c-format", "all", "100 % de", "100 % de"),
        ("python-format", "%(a)s of %(b)s", "%(b)s de %(a)s", "%(b)s de %(a)s"),
        ("python-format", "%(a)s of %(b)s", "%(b)s", ""),
        ("python-brace-format", "{a} is", "{a} est {b}", "{a} est {{b}}"),
        ("java-format", "{0} is", "c'est {0}", "c''est {0}"),
        ("sh-format", "in $HOME", "dans $HOME $PATH", ""),
    ],
)
def test_a_format_string_is_valid_or_left_empty(flag, msgid, answer, expected):
    assert msgstr(flag, msgid, answer) == expected


def test_long_strings_are_wrapped_unless_the_file_does_not_wrap():
    words = "word " * 15
    assert translated(f'msgid ""\n"{words}"\n"end"\nmsgstr ""\n').endswith(f'msgstr ""\n"{words.upper()}"\n"END"\n')
    assert translated(f'msgid "{words}end"\nmsgstr ""\n').endswith(f'msgstr "{words.upper()}END"\n')


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("ja", {1: "%d for 11", 5: "%d for 11"}),
        ("de", {1: "one", 0: "%d for 11"}),
        ("pl", {1: "one", 3: "%d for 22", 5: "%d for 11"}),
        ("ru", {1: "%d for 21", 3: "%d for 22", 5: "%d for 11"}),
        ("ar", {0: "%d for 0", 1: "one", 2: "%d for 2", 3: "%d for 103", 11: "%d for 11", 100: "%d for 100"}),
    ],
)
def test_each_plural_form_is_translated_with_a_count_that_takes_it(language, expected, tmp_path):
    answers = {f"{n} files": f"{n} for {'x' * n}." for n in range(104)} | {"One file": "one", "%d files": "%d"}
    written = Catalogue(TEMPLATE, "a.pot", Languages("en", language)).translate(saying(answers)).text
    catalogue = polib.pofile(written)
    assert catalogue.metadata["Language"] == language and not catalogue.metadata_is_fuzzy
    form_of = gettext.c2py(catalogue.metadata["Plural-Forms"].split("plural=")[1].rstrip(";"))
    forms = {n: catalogue[0].msgstr_plural[form_of(n)] for n in expected}
    assert {n: text if text == "one" else f"{text[:7]}{text.count('x')}" for n, text in forms.items()} == expected
    if shutil.which("msgfmt"):
        command = ["msgfmt", "-c", "--use-fuzzy", "-o", tmp_path / "a.mo", "-"]
        subprocess.run(command, input=written.encode(), check=True, capture_output=True)


@pytest.mark.parametrize(
    ("stated", "language", "expected"),
    [
        ("nplurals=INTEGER; plural=EXPRESSION;", "fr", "nplurals=2; plural=(n > 1);"),
        ("nplurals=INTEGER; plural=EXPRESSION;", "pt-PT", "nplurals=2; plural=(n != 1);"),
        ("nplurals=2; plural=n != 1;", "zh", "nplurals=1; plural=0;"),
        ("nplurals=2; plural=n > 1;", "zh", "nplurals=2; plural=n > 1;"),
    ],
)
def test_a_template_keeps_only_a_rule_that_someone_chose(stated, language, expected):
    text = TEMPLATE.replace("nplurals=INTEGER; plural=EXPRESSION;", stated)
    assert f"Plural-Forms: {expected}" in Catalogue(text, "a.pot", Languages("en", language)).translate(copying).text


def test_a_template_without_plurals_loses_its_blank_rule_too():
    header = TEMPLATE.partition("\n\n")[0]
    assert "Plural-Forms: nplurals=2;" in Catalogue(header, "a.pot", EN_FR).translate(copying).text
    assert "Plural-Forms" not in Catalogue(header, "a.pot", Languages("en", "la")).translate(copying).text


def test_a_plural_keeps_peoples_forms_and_the_order_of_its_arguments():
    entry = '#, c-format\nmsgid "%s has %d egg"\nmsgid_plural "%s has %d eggs"\nmsgstr[0] "mine"\nmsgstr[1] "{}"\n'
    answers = {"%s has %d eggs": "%s a %d œufs", "%1$s has 11 eggs": "11 œufs à %1$s"}
    assert translated(entry.format(""), saying(answers)) == entry.format("%2$d œufs à %1$s").replace("#,", "#, fuzzy,")
    written = translated(entry.format(""), saying(answers | {"%1$s has 11 eggs": "onze œufs à %1$s"}))
    assert "a count of 11 is a guess" in written and '"%s a %d œufs"' in written


def test_an_exact_match_is_not_fuzzy_unless_it_has_a_context():
    entry, note = 'msgid "a"\nmsgstr "{}"\n', "# raynmt: from the translation memory\n"
    assert translated(entry.format(""), saying("b", origin="memory")) == note + entry.format("b")
    assert "#, fuzzy" in translated('msgctxt "c"\n' + entry.format(""), saying("b", origin="memory"))
    assert "adapted from the translation memory\n#, fuzzy" in translated(
        entry.format(""), saying("b", origin="adapted")
    )


def test_a_catalogue_without_a_header_gets_one():
    catalogue = polib.pofile(Catalogue('msgid "a"\nmsgstr ""\n', "a.po", EN_FR).translate(copying).text)
    assert (catalogue.metadata["Language"], catalogue.encoding, catalogue[0].msgstr) == ("fr", "UTF-8", "a")


@pytest.mark.parametrize(
    ("text", "languages", "message"),
    [
        (HEADER + 'msgid "a\nmsgstr ""', EN_FR, "line 7: expected a PO keyword and a whole quoted string"),
        (HEADER + 'msgid "a"\n\nmsgid "b"\nmsgstr ""', EN_FR, "line 9: expected msgid_plural or msgstr"),
        (HEADER + 'msgid "a"\nmsgid_plural "b"\nmsgstr[1] ""', EN_FR, r"line 9: expected msgstr\[0\]"),
        (HEADER + 'msgid "a"\n', EN_FR, "line 7: the file ends before"),
        (HEADER + 'msgid "\\q"\nmsgstr ""', EN_FR, "line 7: this string has an escape"),
        (HEADER, Languages("en", "de"), "line 2: it asks for fr, but the model writes de"),
        (HEADER.replace("Language: fr", "X-Source-Language: de"), EN_FR, "its source is in de"),
        (TEMPLATE, Languages(), "the target's rule for plurals is not known"),
        (TEMPLATE.replace("INTEGER", "1").replace("EXPRESSION", "n"), Languages(), "more forms than nplurals"),
    ],
)
def test_refusals(text, languages, message):
    with pytest.raises(InputError, match=message):
        Catalogue(text, "a.po", languages)


def test_only_a_stored_translation_may_have_no_words():
    entry = 'msgid "Number"\nmsgstr ""\n'
    assert translated(entry, saying("№", origin="memory")).endswith('msgstr "№"\n')
    assert translated(entry, saying("№")).endswith(entry)
