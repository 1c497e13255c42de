"""Each format as people bring it. `cases/` has made-up files that all hold the pairs of `expected.json`."""

import csv
import datetime
import gzip
import io
import json
import logging

import pytest
from pyarrow import fs

from raynmt import InputError
from raynmt.config.schema import TableCorpus
from raynmt.data import paths
from raynmt.data.formats import tsv_quoting
from raynmt.storage.limits import MAX_LINE
from tests.support.corpus_files import (
    CASES,
    EXPECTED,
    as_csv,
    jsonl,
    read,
    read_as_advised,
    saved,
    tmx,
    tsv,
    with_part_changed,
    xlsx,
    zipped,
)

SWAPPED = [(target, source) for source, target in EXPECTED]
FRENCH_TO_ENGLISH = {"source_lang": "fr", "target_lang": "en"}
SINGLE_FILES = [
    "array-one-line.json",
    "array.json",
    "control-character.tmx",
    "en-fr.txt.zip",
    "home.po",
    "home.xlf",
    "home.xlsx",
    "language-code-columns.txt",
    "line-break-tag.tmx",
    "pandas-quoted.tsv",
    "wordy-header.csv",
]


@pytest.fixture(autouse=True)
def capture_info(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("raynmt"), "propagate", True)
    caplog.set_level(logging.INFO, "raynmt")


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_each_case_in_both_directions_and_packed(tmp_path, name):
    assert read(CASES / name) == EXPECTED
    assert read(CASES / name, **FRENCH_TO_ENGLISH) == SWAPPED
    if not name.endswith(".zip"):
        content = (CASES / name).read_bytes()
        assert read(saved(tmp_path, f"{name}.gz", gzip.compress(content))) == EXPECTED
        assert read(saved(tmp_path, "all.zip", zipped({name: content, "other.txt": ""})) / name) == EXPECTED


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_each_case_at_a_uri(monkeypatch, name):
    monkeypatch.setattr("raynmt.storage.location._filesystem", lambda root, query: (fs.LocalFileSystem(), str(CASES)))
    assert read(f"s3://bucket/{name}") == EXPECTED


def test_a_crawl_asks_for_its_columns_and_guesses_them():
    with pytest.raises(InputError, match="3 columns hold text") as error:
        read(CASES / "crawl.tsv")
    assert read_as_advised(CASES / "crawl.tsv", error.value) == EXPECTED


def test_a_tables_stamp_has_only_the_keys_that_stored_runs_have():
    settings, _ = paths.stamps(TableCorpus(file=str(CASES / "crawl.tsv"), columns=(3, 4)))
    assert settings == {"file": str(CASES / "crawl.tsv"), "columns": [3, 4], "header": None, "delimiter": None}


XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:mq="MQXliff" xmlns:sdl="sdl">
<file source-language="en-US" target-language="fr-FR"><header>
  <tag-defs xmlns="sdl"><tag id="7"><ph name="br">&lt;w:br/&gt;</ph></tag></tag-defs>
</header><body>
  <trans-unit id="trados"><source>One. Two words. Three.</source>
    <seg-source><g id="1"><mrk mtype="seg" mid="1">One.</mrk></g> <mrk mtype="seg" mid="2">Two<x id="7"/>words.</mrk>
      <mrk mtype="seg" mid="3">Three.</mrk></seg-source>
    <target><mrk mtype="seg" mid="2">Deux <x id="7"/> mots.</mrk> <mrk mtype="seg" mid="3"/>
      <mrk mtype="seg" mid="1"><mrk mtype="x-sdl-deleted">Une</mrk><mrk mtype="x-sdl-added">Un</mrk>.</mrk></target>
    <sdl:seg-defs><sdl:seg id="1" conf="Translated"/></sdl:seg-defs></trans-unit>
  <trans-unit id="memoq"><source>A <bpt id="1">&lt;b></bpt>big<ept id="1">&lt;/b></ept><x ctype="lb"/>cat</source>
    <target>Un gros<ph id="2">&lt;mq:ch val="&#10;" /&gt;</ph>chat</target>
    <mq:insertedmatch><source>A cat</source><target>Un chat</target></mq:insertedmatch></trans-unit>
  <trans-unit id="offer"><source>Dog</source><alt-trans><source>Dogs</source><target>Chiens</target></alt-trans>
  </trans-unit>
  <trans-unit id="copy"><source>Fox</source><target state="needs-translation">Fox</target></trans-unit>
  <group translate="no"><trans-unit id="brand"><source>Acme</source><target>Acme</target></trans-unit></group>
</body></file>
<file source-language="en" target-language="de"><body>
  <trans-unit id="1"><source>Hen</source><target>Huhn</target></trans-unit></body></file>
<file source-language="fr" target-language="en"><body>
  <trans-unit id="1"><source>Loup</source><target>Wolf</target></trans-unit></body></file>
</xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" xmlns:mtc="m" version="2.1" srcLang="en" trgLang="fr">
<file id="f"><unit id="1">
  <mtc:matches><mtc:match><source>Once.</source><target>Une fois.</target></mtc:match></mtc:matches>
  <notes><note>A note.</note></notes><originalData><data id="d">&lt;br/></data></originalData>
  <segment><source><pc id="1">One</pc>.</source><target><sc id="1"/>Un<ec startRef="1"/>.</target></segment>
  <ignorable><source> * </source><target> * </target></ignorable>
  <segment><source>Two<ph id="2" dataRef="d"/>words.</source><target>Deux<cp hex="000B"/>mots.</target></segment>
  <segment><source>Three.</source></segment>
  <segment state="initial"><source>Four.</source><target>Four.</target></segment>
</unit><unit id="2" translate="no"><segment><source>Acme</source><target>Acme</target></segment></unit></file>
</xliff>"""


@pytest.mark.parametrize("name", ["a.sdlxliff", "a.mqxliff", "a.xml"])
def test_xliff_1(tmp_path, caplog, name):
    expected = [("One.", "Un."), ("Two words.", "Deux mots."), ("A big cat", "Un gros chat"), ("Wolf", "Loup")]
    assert read(saved(tmp_path, name, XLIFF_1)) == expected
    assert 'skipped 3 untranslated, 1 marked translate="no", 1 from en to de' in caplog.text


def test_xliff_2(tmp_path, caplog):
    assert read(saved(tmp_path, "a.xlf", XLIFF_2)) == [("One.", "Un."), ("Two words.", "Deux mots.")]
    assert 'skipped 2 untranslated, 1 marked translate="no"' in caplog.text


def po(language, plural_forms, forms, charset="UTF-8"):
    header = f'"Language: {language}\\n"\n"Content-Type: text/plain; charset={charset}\\n"\n'
    entry = 'msgid "a file"\nmsgid_plural "files"\n' + "".join(f'msgstr[{n}] "{t}"\n' for n, t in enumerate(forms))
    return f'#, fuzzy\nmsgid ""\nmsgstr ""\n{header}"Plural-Forms: {plural_forms}\\n"\n\n{entry}'.encode(charset)


@pytest.mark.parametrize(
    ("language", "plural_forms", "forms", "charset", "singular", "plurals"),
    [
        ("ja", "nplurals=1; plural=0;", ["ファイル"], "EUC-JP", "ファイル", ["ファイル"]),
        ("fr_CA", "nplurals=2; plural=n>1;", ["une pièce", "pièces"], "ISO-8859-1", "une pièce", ["pièces"]),
        ("pl", "nplurals=3; plural=n==1?0:n<5?1:2;", ["plik", "pliki", "plików"], "UTF-8", "plik", ["pliki", "plików"]),
        (
            "lv",
            "nplurals=3; plural=n==0?0:n==1?1:2;",
            ["failu", "fails", "faili"],
            "UTF-8",
            "fails",
            ["failu", "faili"],
        ),
    ],
)
def test_po_plurals_and_charsets(tmp_path, language, plural_forms, forms, charset, singular, plurals):
    file = saved(tmp_path, "a.po", po(language, plural_forms, forms, charset))
    assert read(file, target_lang=language[:2]) == [("a file", singular), *(("files", form) for form in plurals)]


def test_po_contexts_continuations_and_what_is_skipped(tmp_path, caplog):
    more = '\n#note\nmsgctxt "menu"\nmsgid ""\n"Open\\n"\n"it"\nmsgstr "Ouvrez\u2028le"\n\n'
    more += '#~ msgid "Old"\n#~ msgstr "Vieux"\n'
    file = saved(tmp_path, "a.po", (CASES / "home.po").read_text() + more)
    assert read(file) == [*EXPECTED, ("Open it", "Ouvrez le")]
    assert "skipped 1 fuzzy, 1 untranslated, 1 obsolete" in caplog.text
    escaped = saved(tmp_path, "escaped.po", r'msgid "C:\\101"' + "\n" + r'msgstr "th\303\251 \x22"')
    assert read(escaped) == [("C:\\101", 'thé "')]
    with pytest.raises(InputError, match="has no pairs, only 1 untranslated"):
        read(saved(tmp_path, "a.pot", 'msgid "Open"\nmsgstr ""\n'))
    with pytest.raises(InputError, match="line 2: expected a PO keyword and a whole quoted string"):
        read(saved(tmp_path, "cut.po", 'msgid "Open"\nmsgstr "Ouv'))


def test_a_workbooks_sheets_titles_and_values(tmp_path, caplog):
    values = [(7, 0.1 + 0.2), (datetime.date(2024, 1, 2), True), ("a_x000D_b", "=1+1"), ("Lost.", "#N/A", "A note")]
    sheets = {
        "Notes": [("Made by", "Ann")],
        "March": [("Our glossary",), (), (None, "French", "English"), *((None, *pair) for pair in SWAPPED)],
        "April": [("en", "fr"), *values],
        "Old": [("en", "fr"), ("Old.", "Vieux.")],
    }
    workbook = xlsx(sheets, hidden=["Old"])
    file = saved(tmp_path, "a.xlsx", with_part_changed(workbook, "<f>1+1</f><v></v>", "<f>1+1</f><v>2</v>"))
    assert read(file) == [*EXPECTED, ("7", "0.3"), ("2024-01-02", "TRUE"), ("a b", "2"), ("Lost.", "")]
    assert "skipped the sheets Notes, Old" in caplog.text
    assert "skipped 1 cells with an error" in caplog.text
    assert "no stored value" not in caplog.text
    assert read({"file": saved(tmp_path, "b.xlsx", workbook), "sheet": "old"}) == [("Old.", "Vieux.")]
    assert "1 formulas have no stored value" in caplog.text


def test_a_json_array_on_one_line_may_be_longer_than_a_line(tmp_path):
    pairs = [(f"Sentence {n}, [" + "long " * 20_000 + "]", f"Phrase {n}") for n in range(45)]
    content = json.dumps([{"en": source, "fr": target} for source, target in pairs])
    assert len(content) > MAX_LINE
    assert read(saved(tmp_path, "a.json", content)) == pairs
    assert read(CASES / "expected.json") == EXPECTED


def sgml(kind, documents, language):
    body = "".join(
        f'<DOC sysid={system} docid="{name}">\n<p>\n'
        + "".join(f"<seg id={number}>{text}</seg>\n" for number, text in segments.items())
        + "</p>\n</DOC>\n"
        for name, system, segments in documents
    )
    attribute = f'srclang="{language}"' if kind == "srcset" else f'srclang="any" trglang="{language}"'
    return f'<{kind} setid="news" {attribute}>\n{body}</{kind}>\n'


SOURCE_DOCUMENTS = [("a", "ref", {1: "R&D &copy is < 5 &amp; more", 2: "Two."}), ("b", "ref", {1: "Three."})]
SEGMENT_PAIRS = [("R&D &copy is < 5 & more", "La R&D."), ("Two.", "Deux."), ("Three.", "Trois.")]


def test_seg_files_give_their_segments_in_the_wanted_direction():
    english, french = CASES / "talks.en.xml", CASES / "talks.fr.xml"
    assert read([english, french]) == read([french, english]) == EXPECTED
    assert read([french, english], **FRENCH_TO_ENGLISH) == read([english, french], **FRENCH_TO_ENGLISH) == SWAPPED
    with pytest.raises(InputError, match="holds one side") as error:
        read(english)
    assert read_as_advised(english, error.value) == EXPECTED


def test_sgml_is_paired_by_ids_whatever_the_order_and_the_further_references(tmp_path, caplog):
    source = saved(tmp_path, "src.sgm", sgml("srcset", SOURCE_DOCUMENTS, "en"))
    references = [("b", "A", {1: "Trois."}), ("b", "B", {1: "3."}), ("a", "A", {2: "Deux.", 1: "La R&D."})]
    assert read([source, saved(tmp_path, "ref.sgm", sgml("refset", references, "fr"))]) == SEGMENT_PAIRS
    assert "skipped 1 segments of others" in caplog.text
    assert read([source, saved(tmp_path, "ref.fr", "La R&D.\nDeux.\nTrois.\n")]) == SEGMENT_PAIRS
    for documents, message in [
        (references[:2], "ref.sgm lacks document a"),
        ([*references, ("c", "A", {1: "Quatre."})], "src.sgm lacks document c"),
        ([references[0], ("a", "A", {1: "La R&D.", 3: "Deux."})], "segments of document a differ"),
    ]:
        with pytest.raises(InputError, match=message):
            read([source, saved(tmp_path, "ref.sgm", sgml("refset", documents, "fr"))])


def test_the_markup_lines_of_iwslts_training_files_are_no_pairs(tmp_path):
    def talk(number, lines, credits=""):
        head = f"<url>http://example.org/{number}</url>\n<talkid>{number}</talkid>\n<title>A title</title>\n"
        return head + "".join(f"{line}\n" for line in lines) + credits

    english, french = zip(*EXPECTED, strict=True)
    source = saved(tmp_path, "train.tags.en-fr.en", talk(1, english[:3]) + talk(2, english[3:]))
    credits = '<reviewer href="x">Ann</reviewer>\n<translator></translator>\n'
    target = saved(tmp_path, "train.tags.en-fr.fr", talk(1, french[:3], credits) + talk(2, french[3:], credits))
    assert read([source, target]) == EXPECTED
    with pytest.raises(InputError, match="segments of document 1 differ"):
        read([source, saved(tmp_path, "shifted.fr", talk(1, french[:2]) + talk(2, french[2:]))])


WMT = """<dataset id="test"><collection id="general"><doc id="1" origlang="en">
<src lang="en"><p><seg id="1">One.</seg><seg id="2">Two.</seg></p></src>
<hyp lang="fr" system="S"><p><seg id="1">Une.</seg></p></hyp><ref lang="de"><p><seg id="1">Eins.</seg></p></ref>
<ref lang="fr" translator="A"><p><seg id="2">Deux.</seg><seg id="1">Un.</seg></p></ref>
<ref lang="fr" translator="B"><p><seg id="1">1.</seg></p></ref></doc>
<doc id="2" testsuite="x"><src lang="en"><p><seg id="1">Three.</seg></p></src></doc></collection></dataset>"""


def test_wmts_xml(tmp_path, caplog):
    file = saved(tmp_path, "wmttest.xml", WMT)
    assert read(file) == [("One.", "Un."), ("Two.", "Deux.")]
    assert "1 of system outputs, 1 from en to de, 1 of extra references, 1 without a reference" in caplog.text
    assert read(file, source_lang="de", target_lang="en") == [("Eins.", "One.")]


def quoted_tsv(rows, rule=csv.QUOTE_MINIMAL):
    csv.writer(content := io.StringIO(), delimiter="\t", quoting=rule).writerows(rows)
    return content.getvalue()


PLAIN_ROWS = [(f"Line {n}", f"Ligne {n}") for n in range(250)]


@pytest.mark.parametrize("cell", ['Say "yes"', "Two\nlines", "A\ttab", '"Whole"'])
def test_a_quoted_cell_may_first_appear_far_into_a_tsv(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(tsv_quoting, "_BLOCK_LINES", 251)
    file = saved(tmp_path, "a.tsv", quoted_tsv([*PLAIN_ROWS, (cell, "Oui"), *PLAIN_ROWS]))
    assert read(file) == [*PLAIN_ROWS, (cell.replace("\n", " "), "Oui"), *PLAIN_ROWS]


@pytest.mark.parametrize(
    "rows",
    [
        [('"Yes," he said.', '"Oui", dit-il.')],
        [('"It starts here', "Cela commence"), ("and ends", 'et finit."')],
        [('"Open', 'Fermé"')],
        [('"Whole."', '"Entier."'), ('A 5" nail', "Un clou")],
        [('"Whole."', '"Entier."')],
    ],
)
def test_bare_quotation_marks_stay_in_a_tsv(tmp_path, rows):
    assert read(saved(tmp_path, "a.tsv", tsv([*PLAIN_ROWS, *rows]))) == [*PLAIN_ROWS, *rows]


def test_a_tsv_with_every_cell_quoted_and_one_that_is_in_doubt(tmp_path, caplog):
    assert read(saved(tmp_path, "a.tsv", quoted_tsv(PLAIN_ROWS, csv.QUOTE_ALL))) == PLAIN_ROWS
    file = saved(tmp_path, "b.tsv", tsv([("One", "Un"), ('"Two, three"', "Deux, trois")]))
    assert read(file)[1][0] == '"Two, three"'
    assert read_as_advised(file, caplog.text)[1][0] == "Two, three"


def test_columns_of_language_codes_choose_and_turn_the_rows(tmp_path, caplog):
    rows = [("eng", "fra", "One.", "Un."), ("fra", "eng", "Deux.", "Two."), ("eng", "deu", "Three.", "Drei.")]
    names = ("src_lang", "tgt_lang", "source", "target")
    for name, content in {
        "codes.tsv": tsv(rows),
        "between.tsv": tsv((row[0], row[2], row[1], row[3]) for row in rows),
        "named.csv": as_csv([names, *rows]),
        "named.jsonl": jsonl(dict(zip(names, row, strict=True)) for row in rows),
    }.items():
        assert read(saved(tmp_path, name, content)) == [("One.", "Un."), ("Two.", "Deux.")]
        assert f"{name}: skipped 1 from eng to deu" in caplog.text
    late = [*(("fr", *row) for row in PLAIN_ROWS), ("de", "Three.", "Drei.")]
    assert read(saved(tmp_path, "late.tsv", tsv(late))) == PLAIN_ROWS


@pytest.mark.parametrize(
    "header",
    [
        ("French words/sentences", "English words/sentences"),
        ("Phrase en français", "Phrase en anglais"),
        ("Source (French)", "Target (English)"),
        ("FrenchText", "EnglishText"),
        ("Sentence in French (as translated by the agency)", "Sentence in English (as written)"),
        ("caption_fr", "caption_en"),
        ("Translated text", "Original lines"),
        ("Product name (FR)", "Product name (EN)"),
    ],
)
def test_a_header_of_several_words(tmp_path, header):
    assert read(saved(tmp_path, "a.csv", as_csv([header, *SWAPPED[:2], header, *SWAPPED[2:]]))) == EXPECTED


def test_a_pair_about_languages_is_no_header_and_a_header_of_others_is_no_pair(tmp_path):
    pairs = [("I speak English", "Je parle anglais"), ("French fries", "Frites"), ("Source code", "Code source")]
    assert read(saved(tmp_path, "a.tsv", tsv(pairs))) == pairs
    with pytest.raises(InputError, match="no columns for en and fr"):
        read(saved(tmp_path, "b.tsv", tsv([("Source (English)", "Target (German)"), *pairs])))


@pytest.mark.parametrize(("before", "after"), [("", "\n\n"), ("My corpus\n\n", "---\n"), ("\ufeff", "\t\t\t\r\n")])
def test_no_row_of_language_codes_is_taken_for_a_header(tmp_path, before, after):
    content = (CASES / "language-code-columns.txt").read_text()
    assert read(saved(tmp_path, "a.txt", before + content + after)) == EXPECTED
    assert read(saved(tmp_path, "b.txt", before + content.splitlines(True)[0] + after)) == EXPECTED[:1]


def test_utf16_without_a_byte_order_mark_is_not_read_as_spaced_letters(tmp_path):
    file = saved(tmp_path, "a.tsv", tsv(PLAIN_ROWS).encode("utf-16-le"))
    with pytest.raises(InputError, match="as in utf-16-le"):
        read(file)
    assert read(file, encoding="utf-16-le") == PLAIN_ROWS


def test_tmx_breaks_and_control_characters_are_spaces(tmp_path):
    breaks = ["<ph>\\line </ph>", " <ph>&lt;br></ph> ", "\x0b", "&#11;", "&#x1F;", "&#10;"]
    units = [{"en": f"a{each}b", "fr": "c<ph>{0}</ph>d"} for each in breaks] * 300  # Some fall between two chunks.
    assert read(saved(tmp_path, "a.tmx", tmx(units)), check_text=False) == [("a b", "c{0}d")] * 1800
