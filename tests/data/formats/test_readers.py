import bz2
import gzip
import lzma

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raynmt import InputError
from raynmt.storage import text
from tests.support.corpus_files import as_csv, jsonl, parquet, read, saved, tmx, tsv, zipped
from tests.support.runs import DATA, needs_corpora, write_pairs

PAIRS = [('"Yes," he said; twice.', "« Oui », dit-il ; deux fois."), ("NA", "null"), ("007", "007"), ("Tea.", "Thé.")]


FLAT = [{"id": 1, "fr": fr, "en": en} for en, fr in PAIRS]
NESTED = [{"translation": {"de": "Ja.", "en": en, "fr": fr}} for en, fr in PAIRS]
FORMS = {
    "plain.tsv": tsv(PAIRS),
    "windows.txt": "\ufeff" + tsv(PAIRS).replace("\n", "\r\n"),
    "unended.tsv": tsv(PAIRS)[:-1],
    "blank-end.tsv": tsv(PAIRS) + "\n\t\n\n",
    "decomposed.tsv": tsv(PAIRS).replace("é", "e\u0301"),
    "codes.tsv": tsv([("FR", "EN"), *((fr, en) for en, fr in PAIRS)]),
    "names.tsv": tsv([("id", "Français", "english"), *(("7", fr, en) for en, fr in PAIRS)]),
    "long-codes.tsv": tsv([("fra_Latn", "eng_Latn"), *((fr, en) for en, fr in PAIRS)]),
    "roles.tsv": tsv([("Target text", "Source"), *((fr, en) for en, fr in PAIRS)]),
    "ids.tsv": tsv((f"s-{n}", en, str(n), fr, f"CC-BY 2.0 #{n}") for n, (en, fr) in enumerate(PAIRS)),
    "title.tsv": tsv([("My corpus",), (), *PAIRS]),
    "quoted.tsv": tsv(['"' + cell.replace('"', '""') + '"' for cell in row] for row in [("en", "fr"), *PAIRS]),
    "plain.csv": as_csv(PAIRS),
    "semicolons.csv": as_csv(PAIRS, ";"),
    "excel.csv": as_csv([("Export, March", "", ""), ("", "", ""), ("en-US", "French (FR)", "")], ";")
    + as_csv([(*pair, "") for pair in PAIRS], ";"),
    "flat.jsonl": jsonl(FLAT),
    "nested.json": jsonl(NESTED),
    "flat.parquet": parquet(FLAT),
    "nested.parquet": parquet(NESTED),
    "regional.tmx": tmx({"FR-ca": fr, "de": "Ja.", "en-GB": en} for en, fr in PAIRS),
    "wide.tmx": tmx(({"en": en, "fr": fr} for en, fr in PAIRS), '<?xml version="1.0" encoding="UTF-16"?>').encode(
        "utf-16"
    ),
    "pairs.tsv.gz": gzip.compress(tsv(PAIRS[:2]).encode()) + gzip.compress(tsv(PAIRS[2:]).encode()),
    "pairs.csv.bz2": bz2.compress(as_csv(PAIRS).encode()),
    "pairs.jsonl.xz": lzma.compress(jsonl(FLAT).encode()),
    "pairs.tsv.zst": pa.compress(tsv(PAIRS).encode(), "zstd", asbytes=True),
    "pairs.zip": zipped({"d/_about.txt": "About.", "__MACOSX/d/._a.csv": "x", "README": "x", "d/a.csv": as_csv(PAIRS)}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs(tmp_path, name):
    assert read(saved(tmp_path, name, FORMS[name])) == PAIRS


def test_aligned_files_by_glob_and_inside_a_zip(tmp_path):
    files = [*write_pairs(tmp_path, PAIRS[:1], "a"), *write_pairs(tmp_path, PAIRS[1:], "b")]
    assert read([tmp_path / "*.en", tmp_path / "*.fr"]) == PAIRS
    archive = saved(tmp_path, "opus.zip", zipped({file.name: file.read_bytes() for file in files}))
    assert read([archive / "b.en", archive / "b.fr"]) == PAIRS[1:]
    with pytest.raises(InputError, match=r"holds a\.en, a\.fr, b\.en, b\.fr\. Name one"):
        read(archive)


def test_datasets_saved_and_named(tmp_path):
    import datasets

    datasets.DatasetDict(train=datasets.Dataset.from_list(NESTED)).save_to_disk(tmp_path / "saved")
    assert read(tmp_path / "saved") == PAIRS
    (tmp_path / "repository").mkdir()
    saved(tmp_path / "repository", "test.parquet", parquet(NESTED))
    assert read({"dataset": tmp_path / "repository", "split": "test"}) == PAIRS
    with pytest.raises(InputError, match="has no split dev"):
        read({"dataset": tmp_path / "saved", "split": "dev"})


def test_a_sacrebleu_set_by_name_comes_from_its_cache(tmp_path, monkeypatch):
    from sacrebleu.dataset import DATASETS

    monkeypatch.setattr(DATASETS["wmt14"], "_outdir", str(tmp_path))
    for field in DATASETS["wmt14"].fieldnames("en-fr"):
        saved(tmp_path, f"wmt14.en-fr.{field}", "".join(pair[field == "ref"] + "\n" for pair in PAIRS))
    assert read("wmt14") == PAIRS
    with pytest.raises(InputError, match="wmt14 has no en-ja"):
        read("wmt14", target_lang="ja")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(tmp_path, encoding):
    file = saved(tmp_path, "a.tsv", tsv(PAIRS[::-1][1:]).encode(encoding))
    line = 3 if encoding == "cp1252" else 1
    with pytest.raises(InputError, match=rf"a\.tsv, line {line}: not valid utf-8\. Set data\.encoding"):
        read(file)
    assert read(file, encoding=encoding) == PAIRS[::-1][1:]


def test_only_a_line_feed_ends_a_line(tmp_path):
    source = saved(tmp_path, "a", "a\rb\nc\x85d\r\ne\u2028f\n\ng\fh\0i\n\n\n")
    expected = [("a b", "1"), ("c d", "2"), ("e f", "3"), ("", "4"), ("g h i", "5")]
    assert read([source, saved(tmp_path, "b", "1\n2\n3\n4\n5")]) == expected


def test_tmx_markup_is_not_text_and_entities_are_never_fetched(tmp_path):
    unit = {"en": "A <bpt i='1'>&lt;b></bpt>big<ept i='1'>&lt;/b></ept> <hi>cat</hi><ph/> &amp; dog", "fr": "Chat"}
    assert read(saved(tmp_path, "a.tmx", tmx([unit, {"en": "Alone"}]))) == [("A big cat & dog", "Chat")]
    secret = saved(tmp_path, "other.txt", "elsewhere")
    head = f'<!DOCTYPE tmx [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'
    with pytest.raises(InputError, match="Entity 'x' not defined"):
        read(saved(tmp_path, "b.tmx", tmx([{"en": "&x;", "fr": "a"}], head)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("three.tsv", tsv([("a b", "c d", "e f"), ("g", "h", "i")]), "3 columns hold text. Set 'data.train=.*columns"),
        ("other.tsv", tsv([("en", "de"), *PAIRS]), "no columns for en and fr among en, de"),
        ("twice.csv", as_csv([("en", "fr-FR", "fr-CA"), ("a", "b", "c")]), "more than one of the columns"),
        ("tab.tsv", tsv([*PAIRS, ("a", "b", "c")]), "line 5 has 3 cells where others have 2"),
        ("either.csv", "a,b;c\nd,e;f\n", "could separate its cells.*delimiter"),
        ("open.csv", 'en,fr\na,b\n"c,d\ne,f\n', "line 3: broken quoting"),
        ("mac.tsv", tsv(PAIRS).replace("\n", "\r"), "ends its lines with CR alone"),
        ("joined.tsv", "a\t" * 20_000, "line 1: over 16,384 cells"),
        ("one.txt", "a\nb\n", "has one column"),
        ("keys.jsonl", '{"a": "x", "b": "y"}\n', "no columns for en and fr among a, b"),
        ("cut.jsonl", jsonl(FLAT)[:-5], "line 4: not JSON"),
        ("half.jsonl", '{"en": "\\ud83d", "fr": "y"}\n', "line 1: not JSON text"),
        ("other.tmx", tmx([{"en": "a", "de": "b"}]), "no pairs from en to fr. Its languages are en, de"),
        ("cut.tsv.gz", gzip.compress(tsv(PAIRS).encode())[:-12], "is damaged"),
        ("cut.parquet", parquet(FLAT)[:-5], "not a readable Parquet"),
        ("empty.tmx", "", r"empty\.tmx is empty"),
        ("blank.tsv", "\n \n", "data.train is empty"),
        ("long.tsv", "a\tb\n" + "x" * (text.MAX_LINE + 9), "line 2: over 4,194,304 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 else "",
)
def test_a_doubtful_file_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, name, content))


def test_the_key_settles_an_ambiguous_table(tmp_path):
    file = saved(tmp_path, "a.csv", as_csv([("note", "B", "A"), *(("a note", fr, en) for en, fr in PAIRS)], "|"))
    assert read({"file": file, "columns": ["a", "b"], "delimiter": "|"}) == PAIRS
    assert read({"file": file, "columns": [3, 2], "header": True}) == PAIRS


def test_an_archive_may_not_expand_without_bound(tmp_path):
    file = saved(tmp_path, "a.tsv.zst", pa.compress((b"a" * 999 + b"\tb\n") * 70_000, "zstd", asbytes=True))
    with pytest.raises(InputError, match="expands over 500 times"):
        read(file)


cells = st.text(st.characters(codec="utf-8", exclude_characters="\n\t"), max_size=12).map(lambda cell: f"x{cell}")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6))
def test_any_text_reads_back_the_same_from_every_format(tmp_path, pairs):
    expected = [(text.normalize(source), text.normalize(target)) for source, target in pairs]
    assert read(write_pairs(tmp_path, pairs)) == expected
    assert read(saved(tmp_path, "a.tsv", tsv([("en", "fr"), *pairs]))) == expected
    assert read(saved(tmp_path, "a.csv", as_csv([("en", "fr"), *pairs], ";"))) == expected
    assert read(saved(tmp_path, "a.jsonl", jsonl({"en": en, "fr": fr} for en, fr in pairs))) == expected


@needs_corpora
@pytest.mark.parametrize(
    ("corpus", "count"),
    [
        ([DATA / "multi30k/train.en", DATA / "multi30k/train.de"], 29_000),
        ([DATA / "europarl/europarl.en.gz", DATA / "europarl/europarl.fr.gz"], 203_440),
        ([DATA / "wmt/newstest*.en-fr.en", DATA / "wmt/newstest*.en-fr.fr"], 6003),
        ([DATA / "wmt/newstest*.en-de.en", DATA / "wmt/newstest*.en-de.de"], 6003),
        ([DATA / "wmt/newstest2017.zh-en.zh", DATA / "wmt/newstest2017.zh-en.en"], 2001),
        ([DATA / "subtitles/subtitles.en.gz", DATA / "subtitles/subtitles.de.gz"], 70_534),
        (DATA / "paracrawl/en-fr.tsv.gz", 2000),
        (DATA / "tatoeba/fra-eng.zip", 167_130),
        (DATA / "tatoeba/cmn.txt", 29_155),
        (DATA / "tmx/tico19.en-fr.tmx", 3071),
    ],
)
def test_public_corpora_load_as_they_are(corpus, count):
    endings = [file.name.removesuffix(".gz")[-2:] for file in corpus] if isinstance(corpus, list) else ["en", "fr"]
    pairs = read(corpus, source_lang=endings[0], target_lang=endings[1])
    assert sum(any(pair) for pair in pairs) == count
    assert not any("CC-BY" in target or source.startswith("\ufeff") for source, target in pairs)
