"""Drawing directions from every form of corpus."""

import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raynmt.config.loading import load_config
from raynmt.data import formats, parts
from raynmt.data.formats import reading as format_reading
from raynmt.data.formats.options import Flag
from raynmt.data.preparation.readers import read_input
from raynmt.errors import InputError
from raynmt.storage.location import Location
from raynmt.training.planning.corpus_size import TextSize
from tests.support.many_languages import NO_DEMO, sentence, write_files, write_pair
from tests.support.runs import configure

LANGUAGES, ROWS = ("en", "de", "fr"), range(12)


def read(folder, train, directions, overrides=None):
    """Each bitext's pairs by its languages, and the names of the directions."""
    config = configure(NO_DEMO | {"data.train": train, "data.directions": directions} | (overrides or {}))
    text, found = read_input(config, out := Location.of(folder / "out")), {}
    for index, part in enumerate(text.parts):
        bitext, table = text.bitexts[part.corpus], parts.read_groups(parts.part_file(out / "text", index))
        pairs = found.setdefault((bitext.source_lang, bitext.target_lang), [])
        assert part.first_number == len(pairs) + 1
        pairs += zip(*parts.sentences_of(table), strict=True)
    return found, [each.name for each in text.directions]


def pairs_of(source, target, rows=ROWS):
    return [(sentence(source, row), sentence(target, row)) for row in rows]


def written(file, text):
    file.write_text(text)
    return str(file)


def tmx(file, units):
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    body = "".join(f"<tu>{''.join(variant(*each) for each in unit.items())}</tu>" for unit in units)
    return written(file, f'<tmx version="1.4"><header/><body>{body}</body></tmx>')


def records(names=LANGUAGES):
    return [{name: sentence(code, row) for name, code in zip(names, LANGUAGES, strict=True)} for row in ROWS]


def table(file, names, delimiter):
    rows = [["id", *names], *([str(row), *record.values()] for row, record in enumerate(records()))]
    return written(file, "".join(delimiter.join(cells) + "\n" for cells in rows))


def workbook(folder):
    book = openpyxl.Workbook()
    for cells in [["Our texts"], ["English", "Deutsch", "French text"], *(list(each.values()) for each in records())]:
        book.active.append(cells)
    book.save(folder / "a.xlsx")
    return str(folder / "a.xlsx")


def parquet(folder):
    pq.write_table(pa.Table.from_pylist([{"translation": each} for each in records()]), folder / "a.parquet")
    return str(folder / "a.parquet")


def archive(folder):
    with zipfile.ZipFile(folder / "a.zip", "w") as out:
        for file in write_files(folder, LANGUAGES, ROWS)["files"].values():
            out.write(file, file.name)
    return str(folder / "a.zip")


def catalogues(folder):
    for code in ("de", "fr"):
        entries = "".join(f'\nmsgid "{source}"\nmsgstr "{target}"\n' for source, target in pairs_of("en", code))
        written(folder / f"{code}.po", f'msgid ""\nmsgstr "Language: {code}\\nX-Source-Language: en\\n"\n{entries}')
    return str(folder / "*.po")


def jsonl(folder, objects):
    return written(folder / "a.jsonl", "".join(json.dumps(each) + "\n" for each in objects))


def termbase(folder):
    section = '<langSet xml:lang="{}"><tig><term>{}</term></tig></langSet>'.format
    entries = "".join(
        f"<termEntry>{''.join(section(*item) for item in each.items())}</termEntry>" for each in records()
    )
    return written(folder / "a.tbx", f"<martif><text><body>{entries}</body></text></martif>")


FORMS = {
    "files": lambda folder: write_files(folder, LANGUAGES, ROWS),
    "tmx": lambda folder: tmx(folder / "a.tmx", records(("EN-US", "de-DE", "fr"))),
    "tsv": lambda folder: table(folder / "a.tsv", LANGUAGES, "\t"),
    "csv": lambda folder: table(folder / "a.csv", ("English", "German", "French"), ";"),
    "xlsx": workbook,
    "parquet": parquet,
    "zip": archive,
    "po": catalogues,
    "tbx": termbase,
    "flores": lambda folder: jsonl(folder, records(("sentence_eng_Latn", "sentence_deu_Latn", "sentence_fra_Latn"))),
    "variants": lambda folder: jsonl(
        folder, [{"translations": {"language": list(each), "translation": list(each.values())}} for each in records()]
    ),
    "language columns": lambda folder: jsonl(
        folder,
        [
            {"source": source, "target": target, "source_lang": "en", "target_lang": code}
            for code in ("de", "fr")
            for source, target in pairs_of("en", code)
        ],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_its_directions(form, tmp_path):
    corpus = FORMS[form](tmp_path)
    expected = {("en", "de"): pairs_of("en", "de"), ("en", "fr"): pairs_of("en", "fr")}
    assert read(tmp_path, corpus, ["en>de", "de>en", "en>fr"]) == (expected, ["en>de", "de>en", "en>fr"])
    _, found = read(tmp_path, corpus, "both", {"data.source_lang": "en"})
    assert [name.replace("-DE", "") for name in found] == ["en>de", "de>en", "en>fr", "fr>en"]


def test_a_saved_dataset_gives_its_directions(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_list([{"translation": each} for each in records()]).save_to_disk(tmp_path / "saved")
    found, _ = read(tmp_path, {"dataset": str(tmp_path / "saved")}, ["fr>de"])
    assert found == {("fr", "de"): pairs_of("fr", "de")}


def test_a_file_is_opened_once_for_all_directions(tmp_path, monkeypatch):
    opened, open_bytes = [], format_reading.open_bytes
    monkeypatch.setattr(format_reading, "open_bytes", lambda file: opened.append(file) or open_bytes(file))
    found, directions = read(tmp_path, FORMS["tsv"](tmp_path), "all")
    assert (len(opened), len(found), len(directions)) == (1, 3, 6)


def test_bitexts_are_written_in_parts_within_the_limit_on_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_PAIRS", 5)
    found, _ = read(tmp_path, FORMS["files"](tmp_path), "all")
    assert found == {pair: pairs_of(*pair) for pair in [("en", "de"), ("en", "fr"), ("de", "fr")]}


def test_a_sparse_memory_gives_each_unit_the_pairs_that_it_has(tmp_path):
    units = [
        {code: text for code, text in each.items() if code != LANGUAGES[row % 3]} for row, each in enumerate(records())
    ]
    found, _ = read(tmp_path, tmx(tmp_path / "a.tmx", units), ["en>de", "de>fr"])
    assert found == {("de", "fr"): pairs_of("de", "fr", ROWS[::3]), ("en", "de"): pairs_of("en", "de", ROWS[2::3])}


def test_a_language_that_first_occurs_late_in_json_is_read(tmp_path):
    objects = [{code: sentence(code, row) for code in LANGUAGES[: 2 + (row >= 250)]} for row in range(260)]
    assert read(tmp_path, jsonl(tmp_path, objects), ["en>fr"])[0] == {
        ("en", "fr"): pairs_of("en", "fr", range(250, 260))
    }


def test_a_variable_has_one_number_in_all_languages_of_a_unit(tmp_path):
    one, two = '<ph x="1">&lt;var a&gt;</ph>', '<ph x="2">&lt;var b&gt;</ph>'
    unit = {
        "en": f"Copy {one} to {two} now",
        "de": f"Nach {two} nun {one} kopieren",
        "fr": f"Vers {two} copier {one} ici",
    }
    found, _ = read(tmp_path, tmx(tmp_path / "a.tmx", [unit]), ["de>fr"])
    assert found == {("de", "fr"): [("Nach {2} nun {1} kopieren", "Vers {2} copier {1} ici")]}


def test_two_sided_corpora_take_their_languages_from_the_entry_the_names_or_the_run(tmp_path):
    plain = [file.rename(tmp_path / f"{n}.txt") for n, file in enumerate(write_pair(tmp_path, ("en", "fr"), ROWS))]
    extra = [
        {"corpus": write_pair(tmp_path, ("en", "it"), ROWS)},
        {"corpus": plain, "source_lang": "es", "target_lang": "pt"},
    ]
    keys = {"data.source_lang": "en", "data.target_lang": "fr", "data.extra": extra}
    assert read(tmp_path, plain, "both", keys)[1] == ["en>fr", "fr>en", "en>it", "it>en", "es>pt", "pt>es"]
    with pytest.raises(InputError, match="does not say which language each side is in"):
        read(tmp_path, plain, ["en>fr", "fr>en"])


def test_aligned_files_keep_their_line_numbers(tmp_path):
    corpus = write_files(tmp_path, LANGUAGES, ROWS)
    for code, file in corpus["files"].items():
        file.write_text("\n" + ("\n" if code == "de" else f"{sentence(code, 99)}\n") + file.read_text())
    found, _ = read(tmp_path, corpus, ["en>de"])
    assert found["en", "de"] == [("", ""), (sentence("en", 99), ""), *pairs_of("en", "de")]


@pytest.mark.parametrize(
    ("directions", "overrides", "message"),
    [
        (["en>de", "en>ja", "ko>fr"], {}, "No training corpus has the directions en>ja, ko>fr"),
        (["ja>ko"], {}, r"data.train has none of the directions ja>ko\. Its languages are en, de, fr"),
        ("both", {}, "needs data.source_lang"),
        (["en>de", "en>de"], {}, "en>de twice"),
        (["en>de", "deu>en"], {}, "both de and deu"),
        (["en>en"], {}, "needs two languages"),
        (["en-de"], {}, "is not a direction"),
        ("en>de", {}, "must be both, all, or a list"),
    ],
)
def test_mistakes_are_refused(directions, overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, write_files(tmp_path, LANGUAGES, ROWS), directions, overrides)


def test_variants_of_a_language_are_never_mixed_or_guessed(tmp_path):
    def memory(*labels):
        return tmx(
            tmp_path / "a.tmx", [{"en": "Yes, please."} | dict.fromkeys(own, "Sim, por favor.") for own in labels]
        )

    with pytest.raises(InputError, match="both pt-BR and pt-PT"):
        read(tmp_path, memory(["pt-BR", "pt-PT"]), ["en>pt"])
    with pytest.raises(InputError, match="different scripts"):
        read(tmp_path, memory(["zh-CN"], ["zh-TW"]), ["en>zh"])
    assert list(read(tmp_path, memory(["pt-BR", "pt-PT"]), ["en>pt-PT", "en>pt-BR"])[0]) == [
        ("en", "pt-PT"),
        ("en", "pt-BR"),
    ]


def test_a_variety_that_every_row_passes_over_is_named(tmp_path, caplog):
    memory = tmx(tmp_path / "a.tmx", [{"en": "A color.", "en-GB": "A colour.", "de": "Eine Farbe.", "fr": "Un ton."}])
    assert read(tmp_path, memory, ["en>de"])[0] == {("en", "de"): [("A color.", "Eine Farbe.")]}
    assert "the text in en-GB is left out, since its rows have other text for en." in caplog.text
    caplog.clear()
    assert ("en", "en-GB") in read(tmp_path, memory, ["en>de", "en>en-GB"])[0]
    assert "left out" not in caplog.text


def test_files_by_language_serve_one_direction_anywhere(tmp_path):
    corpus = load_config("tiny", {"data.train": write_files(tmp_path, LANGUAGES, ROWS)}).data.train
    options = formats.ReadOptions(Flag("--test-set", has_language_flags=True), "French", "de-DE")
    assert list(formats.read_pairs(corpus, options)) == pairs_of("fr", "de")
    with pytest.raises(InputError, match=r"has files in en, de, fr.* --source-lang en --target-lang de"):
        list(formats.read_pairs(corpus, formats.ReadOptions(options.origin, "en", "ja")))


def test_the_size_of_a_corpus_counts_all_its_directions(tmp_path):
    keys = NO_DEMO | {"data.train": write_files(tmp_path, LANGUAGES, ROWS)}
    one, six = (TextSize.of_files(configure(keys | {"data.directions": each}).data) for each in (["en>de"], "all"))
    assert (one.pairs, six.pairs) == (len(ROWS), 6 * len(ROWS))
    assert six.tokens == pytest.approx(6 * one.tokens, rel=0.01)
