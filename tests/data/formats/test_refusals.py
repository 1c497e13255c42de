"""What the readers refuse: text that is not text, files past the limits, and damage. Their advice must work."""

import gzip
import itertools
import json
import random

import pytest

from raynmt import InputError
from raynmt.data.formats import plausibility
from raynmt.data.formats.options import ConfigKey
from raynmt.storage.limits import MAX_LINE, MAX_NESTING
from tests.support.corpus_files import (
    CASES,
    EXPECTED,
    PITFALLS,
    as_csv,
    jsonl,
    parquet,
    read,
    read_as_advised,
    saved,
    tmx,
    tsv,
    with_part_changed,
    xlsx,
    zipped,
)
from tests.support.runs import write_pairs

NUMBERS = range(40)
SENTENCES = [(f"Sentence {n}.", f"Phrase {n}.") for n in NUMBERS]


@pytest.mark.parametrize(
    ("kind", "source", "target"),
    [
        ("markup", "<s id='{}'>One.</s>", "<s id='{}'>Un.</s>"),
        ("markup", '"text": "One {}",', '"text": "Un {}",'),
        ("codes", "doc-{}", "doc_fr_{}"),
        ("language codes", "eng", "fra"),
        ("numbers", "{}", "0.{}"),
        ("URLs", "https://example.org/en/{}", "www.example.org/fr/{}"),
        ("one repeated value", "No text", "Pas de texte"),
    ],
)
def test_a_corpus_that_is_mostly_not_text_is_shown_and_refused(tmp_path, kind, source, target):
    pairs = [(source.format(n), target.format(n)) for n in NUMBERS] + SENTENCES[:30]
    files = write_pairs(tmp_path, pairs)
    with pytest.raises(InputError, match=f"most pairs are {kind}") as error:
        read(files)
    assert f"{pairs[0][0]!r} -> {pairs[0][1]!r}" in str(error.value)
    assert read_as_advised(files, error.value) == pairs


@pytest.mark.parametrize(
    ("message", "pairs"),
    [
        ("most targets are numbers", [(source, str(n)) for n, (source, _) in enumerate(SENTENCES)]),
        ("most targets are URLs", [(source, f"https://example.org/{n}") for n, (source, _) in enumerate(SENTENCES)]),
        ("most sources are codes or keys", [("action_delete", "Supprimer"), ("menu.open", "Ouvrir")]),
        ("most sources are codes or keys", [("saveButton", "Enregistrer")]),
        ("most sources are one repeated value", [("Wikipedia", target) for _, target in SENTENCES]),
        (
            "its sources are a few repeated labels",
            [(("TED talks", "Web", "UN")[n % 3], f"Oui {n}.") for n in range(150)],
        ),
    ],
)
def test_one_side_that_is_not_text_is_enough(tmp_path, message, pairs):
    with pytest.raises(InputError, match=message) as error:
        read(files := write_pairs(tmp_path, pairs))
    assert read_as_advised(files, error.value) == pairs


def test_an_xliff_file_whose_sources_are_keys_is_refused():
    with pytest.raises(InputError, match="most sources are codes or keys"):
        read(PITFALLS / "keys-as-source.xlf")


@pytest.mark.parametrize(
    "pairs",
    [
        [("cat", "chat"), ("sea", "mer"), ("car", "car"), ("tea", "thé"), ("war", "guerre"), ("bed", "lit")] * 2,
        [("men", "gens")],
        [("day", "jour"), ("sun", "sol")],
        [(f"{n}只猫", f"猫が{n}匹") for n in NUMBERS],
        [(f"<b>{n}</b> of %d files in {{name}}", f"<b>{n}</b> sur %d dans {{name}}") for n in NUMBERS],
        [(source, "Oui.") for source, _ in SENTENCES],
        [("Hello.", f"Salut {n}") for n in NUMBERS],
        [(str(n), str(n)) for n in range(3000)] + SENTENCES * 100,
    ],
)
def test_real_text_passes(pairs):
    assert list(plausibility.checked(iter(pairs), ConfigKey("data.train"))) == pairs


def test_endless_junk_is_refused_early():
    numbers = itertools.count()
    with pytest.raises(InputError, match="most pairs are numbers"):
        list(plausibility.checked(((str(n), "1") for n in itertools.islice(numbers, 200_000)), ConfigKey("data.train")))
    assert next(numbers) == 100_000


def xliff(source):
    return f"<xliff><file><trans-unit><source>{source}</source><target>Oui</target></trans-unit></file></xliff>"


def workbook(xml):
    return with_part_changed((CASES / "home.xlsx").read_bytes(), "Our ferry leaves at noon.", xml)


def nested(depth):
    return "<hi>" * depth + "Yes" + "</hi>" * depth


def nested_json(depth):
    return '{"en": "Yes", "fr": "Oui", "more": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


DEEP = {
    "a.tmx": lambda depth: tmx([{"en": nested(depth - 5), "fr": "Oui"}]),
    "a.xlf": lambda depth: xliff(nested(depth - 4)),
    "a.jsonl": nested_json,
    "a.json": lambda depth: f"[{nested_json(depth - 1)}]",
}


@pytest.mark.parametrize("name", DEEP)
def test_nesting_has_one_limit(tmp_path, name):
    assert read(saved(tmp_path, name, DEEP[name](MAX_NESTING))) == [("Yes", "Oui")]
    for depth in (MAX_NESTING + 1, 2000):
        with pytest.raises(InputError, match="nested over 100 levels"):
            read(saved(tmp_path, name, DEEP[name](depth)))


LONG = {
    "a.tmx": lambda text: tmx([{"en": text, "fr": "Oui"}]),
    "attribute.tmx": lambda text: tmx([{text * 2: "Yes"}]),
    "pieces.xlf": lambda text: xliff(f"{text[:9]}<g>{text[9:]}</g>"),
    "a.xlsx": workbook,
    "a.json": lambda text: json.dumps([{"en": text, "fr": "Oui"}]),
    "a.parquet": lambda text: parquet([{"en": text, "fr": "Oui"}]),
    "lines.csv": lambda text: as_csv([("en", "fr"), (f"{text[:99]}\n{text[99:]}", "Oui")]),
    "lines.po": lambda text: f'msgid "{text[:99]}"\n"{text[99:]}"\nmsgstr "Oui"\n',
}


@pytest.mark.parametrize("name", LONG)
def test_length_has_one_limit(tmp_path, name):
    with pytest.raises(InputError, match="over 4,194,304 characters"):
        read(saved(tmp_path, name, LONG[name]("x" * (MAX_LINE + 1))))


def test_workbooks_and_seg_files_have_the_limits_too(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="nested over 100 levels"):
        read(saved(tmp_path, "a.xlsx", workbook(nested(2000))))
    with pytest.raises(InputError, match="nested over 100 levels"):
        read([saved(tmp_path, "a.sgm", f"<doc><seg>{nested(2000)}</seg></doc>")] * 2)
    monkeypatch.setattr("raynmt.storage.archives._ALWAYS_ALLOWED_BYTES", 0)
    with pytest.raises(InputError, match="expands over 500 times"):
        read(saved(tmp_path, "b.xlsx", workbook(" " * 3_000_000)))


@pytest.mark.parametrize("name", ["array.json", "home.xlf", "home.xlsx", "line-break-tag.tmx", "en-fr.txt.zip"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    content = (CASES / name).read_bytes().rstrip()
    for length in range(1, len(content), len(content) // 20):
        with pytest.raises(InputError):
            read(saved(tmp_path, name, content[:length]))


def test_a_seg_file_that_is_cut_short_is_refused(tmp_path):
    content = (CASES / "talks.en.xml").read_text().partition("</doc>")[0]
    with pytest.raises(InputError, match="truncated"):
        read([saved(tmp_path, "a.xml", content), CASES / "talks.fr.xml"])


@pytest.mark.parametrize("name", [*sorted(file.name for file in CASES.glob("*.*")), "a.parquet", "a.tsv.gz"])
def test_damage_never_ends_in_another_exception(tmp_path, name):
    made = {"a.parquet": parquet([{"en": "Yes", "fr": "Oui"}]), "a.tsv.gz": gzip.compress(tsv(EXPECTED).encode())}
    content = made.get(name) or (CASES / name).read_bytes()
    rng, refused = random.Random(0), 0
    for _ in range(20):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged))] = rng.choice(b'\0\xff\xff\xff"<\n')
        file = saved(tmp_path, name, bytes(damaged))
        try:
            read([file, CASES / name] if name.startswith("talks") else file)
        except InputError:
            refused += 1
    assert refused


ENGLISH, FRENCH = ("".join(f"{text}\n" for text in side) for side in zip(*EXPECTED, strict=True))
ADVISED = {
    "labels.tsv": (lambda: tsv((*pair, label) for pair, label in zip(EXPECTED, "abab", strict=True)), {}),
    "other.csv": (lambda: as_csv([("Title",), ("id", "German", "Italian"), *((1, *pair) for pair in EXPECTED)]), {}),
    "twice.csv": (lambda: as_csv([("en", "fr", "fr"), *((*pair, "") for pair in EXPECTED)]), {}),
    "wide.tsv": (lambda: tsv([("en", "fr"), *EXPECTED[:3], (*EXPECTED[3], "note")]), {}),
    "semicolons.txt": (lambda: as_csv(EXPECTED, ";"), {}),
    "keys.jsonl": (lambda: jsonl({"id": 1, "q": source, "a": target} for source, target in EXPECTED), {}),
    "other.tmx": (lambda: (CASES / "line-break-tag.tmx").read_text().replace("fr-FR", "it"), {}),
    "other.xlf": (lambda: (CASES / "home.xlf").read_text().replace("fr-FR", "de"), {}),
    "other.po": (lambda: (CASES / "home.po").read_text().replace(": fr", ": de"), {}),
    "other.zip": (lambda: zipped({"a.ids": "", "a.de": ENGLISH, "a.it": FRENCH}), {}),
    "tables.zip": (lambda: zipped({"a.tsv": tsv(EXPECTED), "b.tsv": ""}), {}),
    "sheets.xlsx": (lambda: xlsx({"2024": EXPECTED, "Other": [("a", "b")]}), {}),
    "misnamed.xlsx": (lambda: xlsx({"Pairs": EXPECTED}), {"sheet": "Piars"}),
    "sheet.csv": (lambda: as_csv(EXPECTED), {"sheet": "Pairs"}),
    "quoted.xlsx": (lambda: xlsx({"Pairs": EXPECTED}), {"quoted": True}),
    "header.tmx": ((CASES / "line-break-tag.tmx").read_text, {"header": True}),
    "columns.po": ((CASES / "home.po").read_text, {"columns": [1, 2]}),
}


@pytest.mark.parametrize("name", ADVISED)
def test_the_advice_works_when_pasted(tmp_path, name):
    folder = tmp_path / """Ann's "files", {v2}: #1 $HOME"""
    folder.mkdir()
    make, settings = ADVISED[name]
    corpus = {"file": saved(folder, name, make()), **settings}
    with pytest.raises(InputError) as error:
        read(corpus)
    assert read_as_advised(corpus, error.value) == EXPECTED


def test_an_entity_is_never_dropped_loaded_or_expanded_without_bound(tmp_path):
    def read_with(doctype, text):
        return read(saved(tmp_path, "a.tmx", tmx([{"en": text, "fr": "Oui"}], f"<!DOCTYPE tmx {doctype}>")))

    assert read_with('[<!ENTITY word "Yes">]', "&word;") == [("Yes", "Oui")]
    dtd = saved(tmp_path, "tmx14.dtd", '<!ENTITY word "Yes">').as_uri()
    for doctype in (f'SYSTEM "{dtd}"', f'[<!ENTITY % more SYSTEM "{dtd}">%more;]'):
        with pytest.raises(InputError, match=r"Entity '(word|more)' not defined"):
            read_with(doctype, "Say &word; now")
    tenfold = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    with pytest.raises(InputError, match="amplification"):
        read_with(f'[<!ENTITY e0 "Yes">{tenfold}]', "&e9;")


@pytest.mark.parametrize("embedded", ["{}", "<![CDATA[{}]]>"])
def test_a_document_embedded_in_xliff_may_be_longer_than_a_segment(tmp_path, embedded):
    header = f"<file><internal-file>{embedded.format('x' * 3 * MAX_LINE)}</internal-file>"
    assert read(saved(tmp_path, "a.sdlxliff", xliff("Yes").replace("<file>", header))) == [("Yes", "Oui")]


def test_a_namespace_need_not_be_a_uri_but_cannot_hide_an_undefined_entity(tmp_path):
    tag = '<hi xmlns:tool="My Tool"/>'
    assert read(saved(tmp_path, "a.xlf", xliff(f"{tag}Yes"))) == [("Yes", "Oui")]
    for count in (1, 200):
        with pytest.raises(InputError, match="not well-formed XML"):
            read(saved(tmp_path, "b.xlf", '<!DOCTYPE xliff SYSTEM "a.dtd">' + xliff(f"{tag * count}Say &word;")))
