"""Finding the right two sides: among columns, in nested records, among the files of two globs, and in glossaries."""

import json

import pytest

from raynmt import InputError
from raynmt.config.schema import DataConfig
from raynmt.data.formats import ReadOptions, read_pairs
from raynmt.data.formats.glossaries import read_terms
from tests.support.corpus_files import PITFALLS, as_csv, jsonl, parquet, read, read_as_advised, saved, tsv

PAIRS = [
    ("The ferry leaves at nine.", "Le ferry part à neuf heures."),
    ("Close the gate.", "Fermez le portail."),
    ("The soup is cold.", "La soupe est froide."),
]
RECORDS = [{"en": source, "fr": target} for source, target in PAIRS]


def test_the_cases_of_row_numbers():
    assert read(PITFALLS / "id-indonesian.csv", target_lang="id")[1] == ("Wash your hands.", "Cuci tanganmu.")
    assert read(PITFALLS / "no-norwegian.csv", target_lang="no")[0] == ("Open the door.", "Åpne døren.")


@pytest.mark.parametrize(
    ("code", "header", "cell"),
    [
        ("sr", ("Sr No", "English", "Serbian"), "{}"),
        ("id", ("ID", "source", "target"), "welcome"),
        ("id", ("id", "source", "target"), ""),
        ("id", ("Sentence ID", "en", "id"), "s-{}"),
    ],
)
def test_a_column_of_ids_is_no_language(tmp_path, code, header, cell):
    rows = [(cell.format(n), *pair) for n, pair in enumerate(PAIRS)]
    assert read(saved(tmp_path, "a.csv", as_csv([header, *rows])), target_lang=code) == PAIRS
    assert (
        read(saved(tmp_path, "a.jsonl", jsonl(dict(zip(header, row, strict=True)) for row in rows)), target_lang=code)
        == PAIRS
    )


def test_row_numbers_do_not_stand_in_for_a_missing_language(tmp_path):
    with pytest.raises(InputError, match="no columns for en and id"):
        read(saved(tmp_path, "a.csv", as_csv([("id", "en", "fr"), (1, *PAIRS[0])])), target_lang="id")


def test_a_column_of_corpus_names_is_not_the_source(tmp_path):
    with pytest.raises(InputError, match="source may name where the pairs came from") as error:
        read(PITFALLS / "source-column.csv")
    assert read_as_advised(PITFALLS / "source-column.csv", error.value)[0] == ("Open the door.", "Ouvrez la porte.")
    pairs = [(f"Line {n} is here.", f"La ligne {n} est ici.") for n in range(8)]
    file = saved(tmp_path, "a.jsonl", jsonl({"source": "The web", "body": en, "target": fr} for en, fr in pairs))
    with pytest.raises(InputError) as error:
        read(file)
    assert read_as_advised(file, error.value) == pairs
    joined = jsonl({"source": en, "target": fr, "text": f"{en} {fr}"} for en, fr in PAIRS)
    assert read(saved(tmp_path, "b.jsonl", joined)) == PAIRS


@pytest.mark.parametrize(
    ("names", "wanted", "other"),
    [
        (("sl", "tl"), ("en", "tl"), ("en", "de")),
        (("sourceLang", "targetlang"), ("eng", "tgl"), ("eng", "deu")),
        (("lp",), ("en-tl",), ("en-de",)),
        (("lang",), ("tl",), ("de",)),
        (("lang",), ("en-tl",), ("en-de",)),
    ],
)
def test_the_hubs_columns_of_languages_choose_the_rows(tmp_path, caplog, names, wanted, other):
    header, rows = (*names, "source", "target"), [(*other, "One.", "Eins."), *((*wanted, *pair) for pair in PAIRS)]
    assert read(saved(tmp_path, "a.csv", as_csv([header, *rows])), target_lang="tl") == PAIRS
    records = [dict(zip(header, row, strict=True)) for row in rows]
    assert read(saved(tmp_path, "a.parquet", parquet(records)), target_lang="tl") == PAIRS
    assert caplog.text.count("skipped 1 from") == 2


NESTED = {
    "wrapped": json.dumps({"version": 1, "data": RECORDS}, indent=2),
    "wrapped-on-one-line": json.dumps({"rows": [{"row": {"translation": record}} for record in RECORDS]}),
    "keyed": json.dumps(dict(enumerate(RECORDS)), indent=2),
    "indented": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "inner-texts": jsonl({"en": {"text": en, "id": 1}, "fr": {"text": fr, "id": 2}} for en, fr in PAIRS),
    "inner-pair": jsonl({"id": 1, "pair": record} for record in RECORDS),
    "variants": jsonl({"texts": [{"lang": code, "text": text} for code, text in each.items()]} for each in RECORDS),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_records(tmp_path, name):
    assert read(saved(tmp_path, "a.json", NESTED[name])) == PAIRS


def test_the_cases_of_records(tmp_path):
    assert read(PITFALLS / "nested.json") == read(PITFALLS / "language-lists.jsonl") == PAIRS
    with pytest.raises(InputError, match="no columns for en and de among no, en_sentence, fr_sentence") as error:
        read(PITFALLS / "nested.json", target_lang="de")
    assert read_as_advised(PITFALLS / "nested.json", error.value) == PAIRS
    with pytest.raises(InputError, match="pairs under both train and test"):
        read(saved(tmp_path, "a.json", json.dumps({"train": RECORDS, "test": RECORDS})))


def test_records_need_not_all_have_the_same_languages(tmp_path):
    lists = [{"language": ["de", "en"], "translation": ["Ja.", "Yes."]}]
    lists += [{"language": ["fr", "de", "en"], "translation": [fr, "Ja.", en]} for en, fr in PAIRS]
    assert read(saved(tmp_path, "a.parquet", parquet([{"translations": each} for each in lists]))) == PAIRS
    objects = jsonl({"translation": each} for each in [{"en": "Yes.", "de": "Ja."}, *RECORDS])
    assert read(saved(tmp_path, "a.jsonl", objects)) == [("Yes.", ""), *PAIRS]


def test_a_dataset_that_is_a_validation_set_gives_its_validation_split(tmp_path):
    for split, record in zip(("train", "validation"), RECORDS, strict=False):
        saved(tmp_path, f"{split}.parquet", parquet([record]))
    data = DataConfig(valid_sets={"news": {"dataset": str(tmp_path)}}, source_lang="en", target_lang="fr")
    assert list(read_pairs(data.valid_sets["news"], ReadOptions.from_config(data, "data.valid_sets.news"))) == [
        PAIRS[1]
    ]


def test_a_dataset_that_is_a_script_is_refused_with_the_cause(tmp_path):
    (folder := tmp_path / "books").mkdir()
    saved(folder, "books.py", "raise SystemExit")
    with pytest.raises(InputError, match=r"is loaded by a script.*refs/convert/parquet"):
        read({"dataset": folder})


@pytest.mark.parametrize(
    "names", [("train.{}", "train.extra.{}", "train.f.{}"), ("{}/1-2.txt", "{}/2-1.txt", "{}/2-1-1.txt")]
)
def test_two_globs_are_paired_by_name(tmp_path, names):
    for name, record in zip(names, RECORDS, strict=True):
        for code, text in record.items():
            (tmp_path / name.format(code)).parent.mkdir(exist_ok=True)
            saved(tmp_path, name.format(code), text)
    globs = [tmp_path / (f"train*.{code}" if "train" in names[0] else f"{code}/*") for code in ("en", "fr")]
    assert sorted(read(globs)) == sorted(PAIRS)


def test_a_file_without_a_partner_of_its_name_is_refused(tmp_path):
    for name in ("a.en", "b.en", "a.fr", "c.fr"):
        saved(tmp_path, name, "Text.")
    with pytest.raises(InputError, match=r"b\.en has no partner"):
        read([tmp_path / "*.en", tmp_path / "*.fr"])


def test_the_cases_of_glossaries():
    terms = [("dog", "toutou"), ("beach", "grève"), ("gate", "portail"), ("ferry", "bac"), ("hat", "chapeau")]
    assert read_terms(PITFALLS / "glossary-comments.txt", "en", "fr") == terms
    assert read_terms(PITFALLS / "glossary-header.csv", "en", "fr") == [("dog", "chien"), ("cat", "chat")]
    assert read_terms(PITFALLS / "terms.tbx", "en", "fr") == terms[:2]
    assert read_terms(PITFALLS / "terms.tbx", "fr", "en") == [("toutou", "dog"), ("grève", "beach")]


@pytest.mark.parametrize(
    "header", [("Source term", "Target term", ""), ("Word", "French", "Notes"), ("Terme", "Traduction", "Remarque")]
)
def test_a_glossarys_header_is_no_term(tmp_path, header):
    file = saved(tmp_path, "a.tsv", tsv([header, ("#tag", "#mot", ""), ("# Pets",), ("dog", "chien", "a pet")]))
    assert read_terms(file, "en", "fr") == [("#tag", "#mot"), ("dog", "chien")]


def test_a_termbase_gives_each_synonym_and_the_preferred_term_first(tmp_path):
    group = '<ntig><termGrp><term>{}</term><termNote type="administrativeStatus">{}</termNote></termGrp></ntig>'.format
    english = group("dog", "") + group("hound", "deprecatedTerm")
    french = group("toutou", "admittedTerm") + group("clebs", "supersededTerm") + group("chien", "preferredTerm")
    entry = (
        f'<termEntry><langSet xml:lang="en">{english}</langSet><langSet xml:lang="fr">{french}</langSet></termEntry>'
    )
    terms = read_terms(saved(tmp_path, "a.xml", f"<martif>{entry}</martif>"), "en", "fr")
    assert terms == [("dog", "chien"), ("dog", "toutou"), ("hound", "chien"), ("hound", "toutou")]


def test_a_table_without_a_header_is_not_read_backwards(tmp_path):
    file = saved(tmp_path, "a.tsv", "```tsv\n" + tsv(pair[::-1] for pair in PAIRS) + "```\n")
    with pytest.raises(InputError, match="its fr text seems to come before its en text") as error:
        read(file)
    assert read_as_advised(file, error.value) == PAIRS
    with pytest.raises(InputError, match="its fr text seems to come before its en text"):
        read_terms(file, "en", "fr")


def test_a_glossary_without_any_whole_term_is_refused(tmp_path):
    with pytest.raises(InputError, match="a blank side in every row"):
        read_terms(saved(tmp_path, "a.csv", "en,fr\ndog,\n"), "en", "fr")
