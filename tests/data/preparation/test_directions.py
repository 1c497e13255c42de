"""Each corpus and each set has its own languages, and a corpus that is not aligned is refused."""

import dataclasses
import json
import logging
import os
import random
import shlex

import pyarrow as pa
import pytest

import raynmt
from raynmt import InputError
from raynmt.config.directions import Direction
from raynmt.config.loading import parse_overrides
from raynmt.data import demo, reuse
from raynmt.data.corpus import PreparedCorpus
from raynmt.data.manifest import named_set
from raynmt.data.preparation import alignment, reading
from raynmt.data.quality.records import NOT_PARALLEL, CorpusAssessment
from raynmt.data.quality.summary import log_quality
from raynmt.model_io.model_folder import DecodingDefaults
from tests.support import runs
from tests.support.corpus_files import PITFALLS, saved, tsv
from tests.support.runs import write_pairs

MEMORY = str(PITFALLS / "three-languages.tmx")
GERMAN, FRENCH = ("The dog runs.", "Der Hund läuft."), ("The dog runs.", "Le chien court.")
SMALL = {"data.train": "demo:valid", "data.valid": None, "data.test": None, "quality.scorer": "none"}
SMALL |= {"vocab.type": "word"}


def first_extra_pair(keys):
    data = runs.configure({"data.train": MEMORY, "data.target_lang": "de"} | keys).data
    return next(reading.read_training_pairs(data, 1, None))


@pytest.mark.parametrize(
    ("main_tag", "entry", "expected"),
    [
        ("de", {"corpus": MEMORY, "tag": "fr"}, FRENCH),
        ("<2de>", {"corpus": MEMORY, "tag": "<2fr>"}, FRENCH),
        ("de", {"corpus": MEMORY, "tag": "news"}, GERMAN),
        (None, {"corpus": MEMORY, "tag": "it"}, GERMAN),
        (None, {"file": MEMORY, "target_lang": "fr"}, FRENCH),
        ("de", {"corpus": MEMORY, "tag": "fr", "target_lang": "de"}, GERMAN),
        (None, {"corpus": MEMORY, "source_lang": "fr", "target_lang": "en"}, FRENCH[::-1]),
    ],
)
def test_an_extra_corpus_is_read_in_its_own_languages(main_tag, entry, expected):
    assert first_extra_pair({"data.tag": main_tag, "data.extra": [entry]}) == expected


def advised(error):
    return parse_overrides(word for word in shlex.split(str(error.value).rpartition(". ")[2]) if "=" in word)


def test_a_tag_that_may_be_a_language_of_the_corpus_is_asked_about():
    keys = {"data.extra": [{"corpus": MEMORY, "tag": "fr"}]}
    with pytest.raises(InputError, match="has the tag fr, and its corpus has both fr and de") as error:
        first_extra_pair(keys)
    assert first_extra_pair(keys | advised(error)) == FRENCH


@pytest.mark.parametrize(
    "keys",
    [
        {"data.extra": [{"corpus": str(PITFALLS / "sr-latin.po")}]},
        {"data.valid_sets": {"ui": str(PITFALLS / "sr-latin.po")}},
        {"data.valid_sets": {"ui": {"corpus": str(PITFALLS / "sr-latin.po"), "target_lang": "de"}}},
    ],
)
def test_the_advice_for_other_languages_names_the_entrys_own_keys(keys):
    with pytest.raises(InputError, match="only from en to sr@latin") as error:
        reading.read_all(runs.configure(SMALL | keys), None)
    config = runs.configure(SMALL | keys | advised(error))
    assert config.data.target_lang == "fr" and reading.read_all(config, None).pairs


def test_each_set_has_its_languages_and_the_tag_of_their_corpus(tmp_path):
    german = saved(tmp_path, "de.tsv", tsv([("A cat.", "Eine Katze.")]))
    sets = {
        "by_code": {"file": MEMORY, "target_lang": "de-DE"},
        "by_tag": {"corpus": MEMORY, "tag": "b"},
        "main": MEMORY,
    }
    extra = [{"corpus": str(german), "tag": "b", "target_lang": "de"}]
    keys = SMALL | {"data.tag": "a", "data.extra": extra, "data.valid_sets": sets}
    corpus = PreparedCorpus.open(runs.prepare(tmp_path / "corpus", keys).folder)
    manifest = corpus.manifest
    assert [corpus.text(named_set(name))[1][0] for name in sets] == [GERMAN[1], GERMAN[1], FRENCH[1]]
    assert [manifest.direction_of(stem) for stem in ("valid", *map(named_set, sets))] == [
        Direction("en", "fr", "a"),
        Direction("en", "de-DE", "b"),
        Direction("en", "de", "b"),
        Direction("en", "fr", "a"),
    ]
    defaults = DecodingDefaults("en", "fr", "a", tag_directions=manifest.tag_directions)
    assert [defaults.direction(tag).target_lang for tag in (None, "a", "b")] == ["fr", "fr", "de"]

    assert runs.configure({"data.prepared": str(corpus.folder)}).data.valid_sets == {}
    for change in ({"data.extra.0.target_lang": "nl"}, {"data.valid_sets.by_code.target_lang": "fr"}):
        assert reuse.mismatch(manifest, runs.configure(keys | change), None)
    with pytest.raises(InputError, match=r"valid_sets\.by_tag has the tag c, which no training corpus has"):
        runs.prepare(tmp_path / "other", keys | {"data.valid_sets.by_tag.tag": "c"})


def test_a_test_set_is_read_in_the_languages_of_the_tag(tmp_path):
    german = saved(tmp_path, "de.tsv", tsv([("A cat.", "Eine Katze.")]))
    keys = SMALL | {"data.tag": "a", "data.extra": [{"corpus": str(german), "tag": "b", "target_lang": "de"}]}
    run, _ = runs.train(tmp_path / "run", keys | {"train.max_steps": 1})
    lines = saved(tmp_path, "lines", "Der Hund läuft.\nDie Suppe ist kalt.\n")
    scores = raynmt.evaluate(str(run.folder), test_set=MEMORY, hypotheses=lines, tag="b", beam=1)
    assert scores["systems"][1]["chrf"] == 100
    # A model of an earlier release has no record of its tags, but they may be language codes.
    assert DecodingDefaults("en", "de", "de").direction("fr") == Direction("en", "fr", "fr")


def test_a_corpus_of_earlier_readers_is_kept_when_its_files_are_copied(tmp_path, caplog):
    file = saved(tmp_path, "a.xlf", (PITFALLS / "variables.xlf").read_text())
    keys = SMALL | {"data.extra": [{"corpus": str(file)}]}
    todays = dataclasses.replace(runs.prepare(tmp_path / "corpus", keys).manifest, content="without the variables")
    earlier = dataclasses.replace(todays, reader_version=1, set_directions={})
    assert earlier.direction_of("valid") == Direction("en", "fr")
    os.utime(file, (0, 0))
    assert reuse.mismatch(earlier, runs.configure(keys), None) is None and "stored pairs are used" in caplog.text
    assert reuse.mismatch(todays, runs.configure(keys), None) == "the text of the data has changed"
    file.write_text(file.read_text().replace("roses", "tulips"))
    assert reuse.mismatch(earlier, runs.configure(keys), None) == "the text of the data has changed"


def test_a_stored_corpus_with_a_key_that_its_format_cannot_use_is_kept_when_its_files_are_copied(tmp_path, caplog):
    file = saved(tmp_path, "a.tmx", (PITFALLS / "mixed-case.tmx").read_text())
    manifest = runs.prepare(tmp_path / "corpus", SMALL | {"data.extra": [{"file": str(file)}]}).manifest
    config = runs.configure(SMALL | {"data.extra": [{"file": str(file), "header": True}]})
    stored = dataclasses.replace(manifest, stamps=reuse.stamps_of(config))
    os.utime(file, (0, 0))
    assert reuse.mismatch(stored, config, None) is None and "stored pairs are used" in caplog.text
    with pytest.raises(InputError, match="header can have no effect"):
        reuse.mismatch(manifest, config, None)


def test_many_small_corpora_print_few_lines(tmp_path, caplog):
    caplog.set_level(logging.INFO, "raynmt")
    rows = [("en", "fr", "fuzzy"), ("One {}.", "Un {}.", "no"), ("Two.", "Un.", "yes")]
    extra = [{"corpus": str(saved(tmp_path, f"{n}.tsv", tsv(rows).format(n, n)))} for n in range(12)]
    keys = SMALL | {"data.extra": extra, "quality.scorer": "lexical"}
    log_quality(runs.prepare(tmp_path / "corpus", keys).manifest, runs.configure(keys).quality, None)
    assert len(caplog.records) < 20
    assert "9 more files: skipped 9 fuzzy" in caplog.text and "and 10 more corpora" in caplog.text


@pytest.mark.parametrize(
    ("target_lang", "setting", "dropped"),
    [("en-GB", "auto", 0), ("en-GB", True, 18), ("fr", "auto", 18), ("fr", False, 0)],
)
def test_sentences_may_stay_the_same_between_varieties_of_one_language(tmp_path, target_lang, setting, dropped):
    pairs = [(f"The gate {n} is gray.", f"The gate {n} is {'grey' if n < 2 else 'gray'}.") for n in range(20)]
    files = write_pairs(tmp_path, pairs, endings=("src", "tgt"))
    entry = {"corpus": files, "tag": "other", "source_lang": "en-US", "target_lang": target_lang}
    keys = SMALL | {"data.extra": [entry], "data.drop_untranslated": setting}
    assert runs.prepare(tmp_path / "corpus", keys).manifest.dropped.get("untranslated", 0) == dropped


@pytest.mark.parametrize(
    ("own", "other", "is_refused"), [("fr", "de", True), ("zh-CN", "zh-TW", True), ("fr-FR", "fr-CA", False)]
)
def test_two_target_languages_under_one_tag_are_refused(tmp_path, caplog, own, other, is_refused):
    files = write_pairs(tmp_path, list(demo.generate("demo:test"))[:30], endings=("src", "tgt"))
    keys = SMALL | {"data.train": files, "data.target_lang": own}
    keys["data.extra"] = [{"corpus": files, "target_lang": other}]
    cause = f"data.train is into {own} and data.extra.0 into {other}, but no tag"
    if is_refused:
        with pytest.raises(InputError, match=f"{cause}.*data.check_text=false"):
            runs.prepare(tmp_path / "corpus", keys)
    runs.prepare(tmp_path / "corpus", keys | {"data.check_text": not is_refused})
    assert cause in caplog.text
    runs.prepare(tmp_path / "corpus", keys)  # A corpus that is stored is not judged again.


def sentences(count):
    """Pairs of many lengths, as real text has."""
    rng, pairs = random.Random(0), list(demo.generate("demo:valid"))
    return [tuple(map(" ".join, zip(*rng.sample(pairs, rng.randint(1, 5)), strict=True))) for _ in range(count)]


@pytest.mark.parametrize("key", ["data.train", "data.valid"])
def test_a_corpus_that_is_shifted_by_a_line_is_refused(tmp_path, key):
    sources, targets = zip(*sentences(80), strict=True)
    files = write_pairs(tmp_path, list(zip(sources, ["Titre", *targets], strict=False)))
    keys = SMALL | {key: json.loads(json.dumps(files, default=str))}
    with pytest.raises(InputError, match=rf"sides of {key} are not aligned: .*source n belongs with target n \+ 1"):
        runs.prepare(tmp_path / "corpus", keys)
    assert runs.prepare(tmp_path / "corpus", keys | {"data.check_text": False}).manifest.train_pairs


def test_only_a_corpus_without_any_aligned_part_is_refused():
    sources, targets = map(list, zip(*sentences(2000), strict=True))
    shuffled = random.Random(1).sample(targets, len(targets))
    nothing_found = CorpusAssessment(2000, None, 0, NOT_PARALLEL)
    for assessed in (None, nothing_found):
        with pytest.raises(InputError, match="not aligned"):
            alignment.check_aligned(pa.table({"source": sources, "target": shuffled}), "data.train", assessed)
    terms = {side: [f"{side} {'x' * (n % 13)}" for n in range(2000)] for side in ("source", "target")}
    for table in (terms, {"source": sources, "target": targets[:100] + targets[101:] + targets[:1]}):
        alignment.check_aligned(pa.table(table), "data.train", nothing_found)
