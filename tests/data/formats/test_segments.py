"""What a file says of its segments is believed, and their variables stay."""

import pytest

from raynmt import InputError
from tests.support.corpus_files import PITFALLS, as_csv, jsonl, read, read_as_advised, saved, tmx, xlsx

GOOD, DOUBTED = ("Close the gate.", "Fermez le portail."), ("Open the gate.", "Ouvrez le portail.")


def xliff_1(unit="", target="", after=""):
    template = "<trans-unit {}><source>{}</source><target {}>{}</target>{}</trans-unit>".format
    units = template("", GOOD[0], "", GOOD[1], "") + template(unit, DOUBTED[0], target, DOUBTED[1], after)
    return "a.xlf", f'<xliff xmlns:m="m"><file>{units}</file></xliff>'


def xliff_2(attributes):
    template = "<segment {}><source>{}</source><target>{}</target></segment>".format
    return "a.xlf", f"<xliff><file><unit>{template('', *GOOD)}{template(attributes, *DOUBTED)}</unit></file></xliff>"


def trados(attributes):
    return xliff_1(after=f'<m:seg-defs><m:seg id="1" {attributes}/></m:seg-defs>')


def memory(start):
    before, _, after = tmx(dict(zip(("en", "fr"), pair, strict=True)) for pair in (GOOD, DOUBTED)).rpartition("<tu>")
    return "a.tmx", before + start + after


def termbase(status):
    term = '<langSec xml:lang="{}"><termSec><term>{}</term>{}</termSec></langSec>'.format
    notes = "", f'<termNote type="administrativeStatus">{status}</termNote>'
    entries = (term("en", en, "") + term("fr", fr, note) for (en, fr), note in zip((GOOD, DOUBTED), notes, strict=True))
    return "a.tbx", "<tbx>" + "".join(f"<conceptEntry>{entry}</conceptEntry>" for entry in entries) + "</tbx>"


def table(column, value):
    return "a.csv", as_csv([("source", "target", column), (*GOOD, ""), (*DOUBTED, value)])


MARKED = [
    ("fuzzy", xliff_1(target='state="translated" state-qualifier="fuzzy-match"')),
    ("machine-translated", xliff_1(target='state-qualifier="mt-suggestion"')),
    ("machine-translated", xliff_1(target='state="needs-review-translation" state-qualifier="leveraged-mt"')),
    ("rejected", xliff_1(target='state="final" state-qualifier="rejected-grammar"')),
    *(
        ("unconfirmed", xliff_1(target=f'state="{state}"'))
        for state in ("new", "needs-translation", "needs-l10n", "needs-adaptation", "needs-review-translation")
    ),
    ("unconfirmed", xliff_1('approved="no"')),
    ("unconfirmed", xliff_1('m:status="PartiallyEdited"')),
    ("rejected", xliff_1('m:status="Rejected"')),
    ("unconfirmed", xliff_1('m:confirmed="0"')),
    ("unconfirmed", trados('origin="mt"')),
    ("rejected", trados('conf="RejectedSignOff"')),
    ("unconfirmed", xliff_2('state="initial"')),
    ("machine-translated", xliff_2('state="translated" subState="tool:mt"')),
    ("machine-translated", memory('<tu creationid="MT!">')),
    ("unconfirmed", memory('<tu><prop type="x-ConfirmationLevel">Draft</prop>')),
    ("rejected", termbase("deprecatedTerm-admn-sts")),
    ("rejected", table("Status", "Rejected")),
    ("unconfirmed", table("state", "Needs editing")),
    ("fuzzy", ("a.xlsx", xlsx({"A": [("en", "fr", "fuzzy"), (*GOOD, False), (*DOUBTED, True)]}))),
    (
        "fuzzy",
        ("a.jsonl", jsonl({"translation": {"en": p[0], "fr": p[1]}, "fuzzy": p != GOOD} for p in (GOOD, DOUBTED))),
    ),
    ("fuzzy", ("a.po", 'msgid "{}"\nmsgstr "{}"\n\n#, fuzzy\nmsgid "{}"\nmsgstr "{}"\n'.format(*GOOD, *DOUBTED))),
]
CONFIRMED = [
    xliff_1(target='state="signed-off" state-qualifier="mt-suggestion"'),
    xliff_1(target='state="translated" state-qualifier="exact-match"'),
    xliff_1('approved="no"', 'state="translated"'),
    xliff_1('m:status="ManuallyConfirmed" m:confirmed="1"'),
    trados('conf="Translated" origin="mt"'),
    xliff_2('state="reviewed" subState="tool:mt"'),
    memory('<tu creationid="MT!" changeid="ann">'),
    memory('<tu><prop type="x-Origin">MT</prop><prop type="x-ConfirmationLevel">Translated</prop>'),
    termbase("admittedTerm-admn-sts"),
    table("state", "New York"),
]


@pytest.mark.parametrize(("mark", "file"), MARKED, ids=range(len(MARKED)))
def test_a_marked_segment_is_counted_and_one_key_takes_it_in(tmp_path, caplog, mark, file):
    assert read(path := saved(tmp_path, *file)) == [GOOD]
    assert f"skipped 1 {mark}. " in caplog.text and "data.keep_unconfirmed=true" in caplog.text
    assert read_as_advised(path, caplog.text) == read({"file": path, "keep_unconfirmed": True}) == [GOOD, DOUBTED]


@pytest.mark.parametrize("file", CONFIRMED, ids=range(len(CONFIRMED)))
def test_a_confirmed_segment_is_taken_wherever_it_came_from(tmp_path, file):
    assert read(saved(tmp_path, *file)) == [GOOD, DOUBTED]


def test_the_cases_of_marks(tmp_path, caplog):
    assert read(PITFALLS / "rejected.sdlxliff") == [GOOD, ("The ferry is late.", "Le ferry est en retard.")]
    assert "skipped 1 unconfirmed, 1 rejected" in caplog.text
    assert read(PITFALLS / "fuzzy-column.csv") == [GOOD, ("The soup is cold.", "La soupe est froide.")]
    drafts = saved(tmp_path, "a.csv", as_csv([("en", "fr", "status"), (*DOUBTED, "draft")]))
    with pytest.raises(InputError, match="has no pairs, only 1 unconfirmed") as error:
        read(drafts)
    assert read_as_advised(drafts, error.value) == [DOUBTED]


def test_the_case_of_variables():
    assert read(PITFALLS / "variables.xlf") == [
        ("{gardener} waters the roses.", "{gardener} arrose les roses."),
        ("There are {{ count }} eggs in the basket.", "Il y a {{ count }} œufs dans le panier."),
        ("The gate is closed at night.", "Le portail est fermé la nuit."),
    ]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (
            'Hello <x id="a"/>, you have <x id="b"/> files.',
            '有<x id="b"/>个文件，<x id="a"/>。',
            ("Hello {1}, you have {2} files.", "有{2}个文件，{1}。"),
        ),
        ("Hi <ph>%1$s</ph>!", "Salut <ph>%1$s</ph> !", ("Hi %1$s!", "Salut %1$s !")),
        ('Hi <x id="1" equiv-text="${n}"/>', 'Salut <x id="1"/>', ("Hi ${n}", "Salut ${n}")),
        ("<ph/>'s {1} cats", "{1} chats de <ph/>", ("{2}'s {1} cats", "{1} chats de {2}")),
        ('Click <ph x="1">&lt;img src="a"/></ph>.', 'Cliquez <ph x="1"/>.', ("Click {1}.", "Cliquez {1}.")),
        ('Hi <ph>&lt;mq:rxt displaytext="%s" val="%s" /></ph>', "Salut <ph/>", ("Hi %s", "Salut %s")),
        ('有<ph type="x-variable"/>个', '<ph type="x-variable"/>個', ("有{1}个", "{1}個")),
        ("A <ph>&lt;b></ph> big <ph>&lt;/b></ph> cat", "Un<ph>&amp;nbsp;</ph>chat", ("A big cat", "Un\xa0chat")),
        ('A <x id="START_BOLD_TEXT"/> cat<x id="2"/>.', 'Un chat.<x id="2"/>', ("A cat.", "Un chat.")),
    ],
)
def test_a_variable_stays_and_formatting_goes(tmp_path, source, target, expected):
    unit = f"<trans-unit><source>{source}</source><target>{target}</target></trans-unit>"
    assert read(saved(tmp_path, "a.xlf", f"<xliff><file>{unit}</file></xliff>")) == [expected]
    assert read(saved(tmp_path, "a.tmx", tmx([{"en": source, "fr": target}]))) == [expected]


def test_a_templates_indentation_is_no_text(tmp_path):
    file = saved(tmp_path, "a.po", r'msgid "\n    One\n    line"' + "\n" + r'msgstr "Une \n\tligne"')
    assert read(file) == [("One line", "Une ligne")]
