"""What a corpus of many directions stores, and what it keeps out of training."""

import logging
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from raynmt.commands.inspect import inspect
from raynmt.config.schema import VocabConfig
from raynmt.data import parts
from raynmt.data.corpus import BACKWARD_COLUMNS
from raynmt.data.manifest import Bitext
from raynmt.data.preparation.directions.sampling import sample_text
from raynmt.data.preparation.directions.summary import log_directions
from raynmt.errors import InputError
from raynmt.storage.location import Location
from tests.support.many_languages import (
    NO_DEMO,
    origin,
    prepare_directions,
    ranked,
    sentence,
    trained,
    write_files,
    write_pair,
)
from tests.support.runs import configure, prepare

LANGUAGES = ("en", "de", "fr", "es")
MADE_UP_LANGUAGES = [f"q{first}{second}" for first in "abc" for second in "defghijk"]


def rows_of(pairs):
    return {origin(text)[1] for pair in pairs for text in pair}


def held_out(corpus, stem="valid"):
    texts = {each.name: corpus.text(stem, index) for index, each in enumerate(corpus.manifest.directions)}
    return {name: list(zip(*text, strict=True)) for name, text in texts.items() if text}


@pytest.fixture(scope="module")
def multiway(tmp_path_factory):
    """Four languages in all directions, in several parts."""
    folder = tmp_path_factory.mktemp("multiway")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PART_PAIRS", 500)
        train = write_files(folder, LANGUAGES, range(200))
        return prepare_directions(folder / "corpus", train, "all", {"curriculum.difficulty": "rarity"}), train


def test_a_pair_is_stored_once_and_trained_on_in_both_directions(multiway):
    corpus, manifest = multiway[0], multiway[0].manifest
    stored = pa.concat_tables(map(corpus.read_part, range(manifest.parts)))
    assert manifest.parts > 1 and BACKWARD_COLUMNS[0] not in stored.column_names
    assert (manifest.pairs_read, manifest.train_pairs, len(stored)) == (6 * 200, 6 * 190, 6 * 190)
    by_name = trained(corpus)
    assert len(by_name) == 12
    for each in manifest.directions:
        pairs = by_name[each.name]
        assert sorted(pairs) == sorted(
            (sentence(each.source_lang, n), sentence(each.target_lang, n)) for n in rows_of(pairs)
        )
        targets = corpus.vocabularies.target.encode([target for _, target in pairs])
        assert (each.pairs, each.target_tokens) == (190, len(targets.values) + 190)
    assert set(corpus.vocabularies.source.languages) == set(LANGUAGES)


def test_all_directions_hold_out_the_same_rows(multiway):
    valid = held_out(multiway[0])
    (rows,) = {frozenset(rows_of(pairs)) for pairs in valid.values()}
    assert len(valid) == 12 and len(rows) == 10
    assert all(f"{origin(source)[0]}>{origin(target)[0]}" == name for name in valid for source, target in valid[name])
    assert rows_of(ranked(multiway[0])[1]) == set(range(200)) - rows


def test_difficulty_is_ranked_within_each_direction(multiway):
    corpus, (table, _) = multiway[0], ranked(multiway[0])
    source, counts = parts.from_column(table["source"]), corpus.token_values("counts")
    assert (counts == np.bincount(source.values, minlength=len(counts))).all()
    rarity, cdf = source.sums(-np.log(np.maximum(counts, 1) / counts.sum())[source.values]), table["cdf"].to_numpy()
    for direction in range(12):
        rows = np.flatnonzero(table["direction"].to_numpy() == direction)
        assert np.sort(cdf[rows]) == pytest.approx(np.arange(1, 191) / 190)
        assert (np.diff(rarity[rows][np.argsort(cdf[rows])]) >= 0).all()


def test_the_corpus_is_reused_unless_its_directions_differ(multiway):
    corpus, train = multiway
    train["files"]["de"].touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PART_PAIRS", 500)
        assert prepare_directions(corpus.folder.path, train, "all").identity == corpus.identity
    with pytest.raises(InputError, match=r"it has other data\.directions"):
        prepare_directions(corpus.folder.path, train, ["en>de"])
    assert configure({"data.prepared": corpus.folder.path}).data.directions == "all"


def test_a_corpus_of_one_direction_is_stored_as_before(tmp_path):
    manifest = prepare(tmp_path, {"data.train": "demo:valid", "data.valid": None, "quality.scorer": "none"}).manifest
    assert manifest.format_version == 2
    assert not {"data.directions", "vocab.temperature", "vocab.max_repeats"} & manifest.settings.keys()


def test_a_set_rules_out_both_sides_and_third_languages(tmp_path):
    train = write_files(tmp_path, LANGUAGES, range(60))
    valid, test = (
        write_pair(tmp_path, ("en", "de"), range(5), "valid"),
        write_pair(tmp_path, ("es", "fr"), range(5, 9), "test"),
    )
    valid[1].write_text("".join(f"another translation de {row}\n" for row in range(5)))
    extra = [{"corpus": write_pair(tmp_path, ("it", "fr"), range(60), "extra")}]
    keys = {"data.valid": valid, "data.test": test, "data.extra": extra}
    corpus = prepare_directions(tmp_path / "corpus", train, ["en>de", "de>en", "fr>de", "es>fr", "fr>it"], keys)
    rows = {name: rows_of(pairs) for name, pairs in trained(corpus).items()}
    assert rows.pop("fr>it") == set(range(60)) - set(range(5, 9))
    assert all(own == set(range(9, 60)) for own in rows.values())
    assert (list(held_out(corpus)), list(held_out(corpus, "test"))) == (["en>de", "de>en"], ["es>fr"])
    assert held_out(corpus)["de>en"][0] == ("another translation de 0", sentence("en", 0))


def test_a_held_out_sentence_rules_out_the_other_rows_that_have_it(tmp_path):
    train = write_files(tmp_path, LANGUAGES[:3], range(200))
    train["files"]["en"].write_text("".join(f"{sentence('en', row // 10)}\n" for row in range(200)))
    corpus = prepare_directions(
        tmp_path / "corpus", train, ["en>de", "fr>de"], {"data.max_ratio": None, "data.check_text": False}
    )
    english = {origin(source)[1] for source, _ in held_out(corpus)["en>de"]}
    assert english and not english & {row // 10 for row in rows_of(trained(corpus)["fr>de"])}


def test_many_corpora_that_share_a_language_keep_their_pairs_and_their_messages_short(tmp_path, caplog):
    train, *extra = (write_pair(tmp_path, ("en", code), range(60), code) for code in MADE_UP_LANGUAGES)
    keys = NO_DEMO | {
        "data.extra": [{"corpus": each} for each in extra],
        "data.train": train,
        "data.directions": [name for code in MADE_UP_LANGUAGES for name in (f"en>{code}", f"{code}>en")],
    }
    caplog.set_level(logging.INFO, "raynmt")
    corpus = prepare(tmp_path / "corpus", keys | {"quality.scorer": "none"})
    log_directions(corpus.manifest, configure({}).balance)
    assert [(each.pairs, each.set_sizes["valid"]) for each in corpus.manifest.directions] == [(57, 3)] * 48
    assert "48 directions in 25 languages" in caplog.text and len(caplog.text.splitlines()) < 24


def test_inspect_lists_each_bitext(multiway, tmp_path):
    corpus = multiway[0]
    summary = inspect(configure({"data.prepared": corpus.folder.path}), Location.of(tmp_path))
    assert summary.verdicts == {"kept": 6 * 190, "held_out": 60}
    assert summary.corpora[3].key == "data.train (de-fr)"
    assert (
        (tmp_path / "pairs-de-fr.tsv").read_text().splitlines()[1].endswith(f"{sentence('de', 0)}\t{sentence('fr', 0)}")
    )
    assert "de&gt;fr, fr&gt;de" in (tmp_path / "report.html").read_text()


def test_tags_and_ids_follow_the_role_of_a_side(tmp_path):
    extra = [{"corpus": write_pair(tmp_path, ("en", "fr"), range(100, 140), "extra"), "tag": "law"}]
    keys = {"data.extra": extra, "vocab.target_size": 400, "model.tie": "target"}
    corpus = prepare_directions(
        tmp_path / "corpus", write_pair(tmp_path, ("en", "de"), range(40)), ["de>en", "en>fr", "fr>en"], keys
    )
    assert BACKWARD_COLUMNS[0] in corpus.read_part(0).column_names
    table, pairs = ranked(corpus)
    for (source, target), ids, index in zip(
        pairs, table["source"].to_pylist(), table["direction"].to_pylist(), strict=True
    ):
        direction, row = corpus.manifest.directions[index], origin(source)[1]
        assert (source, target) == (sentence(direction.source_lang, row), sentence(direction.target_lang, row))
        assert (ids[0] == corpus.vocabularies.source.tags["law"]) == (row >= 100)
    assert [corpus.manifest.direction_of("valid", index).tag for index in range(3)] == [None, "law", "law"]


def test_a_direction_without_training_pairs_is_refused_if_listed_and_else_left_out(tmp_path, caplog):
    extra = [{"corpus": write_pair(tmp_path, ("fr", "en"), range(3), "extra")}]
    keys = {"data.extra": extra, "data.valid": write_files(tmp_path, ("fr", "en", "de"), range(3), "valid")}
    train = write_pair(tmp_path, ("en", "de"), range(40))
    with pytest.raises(InputError, match="No training pair is left for fr>en"):
        prepare_directions(tmp_path / "listed", train, ["fr>en", "en>de"], keys)
    corpus = prepare_directions(tmp_path / "both", train, "both", keys)
    assert list(trained(corpus)) == list(held_out(corpus)) == ["en>de", "de>en"]
    assert "No training pair is left for fr>en, en>fr" in caplog.text


@pytest.mark.parametrize(
    ("temperature", "max_repeats", "small_share"), [(1, 10, 0.01), (2, 10, 1 / (1 + 99**0.5)), (100, 3, 0.03)]
)
def test_the_vocabulary_takes_languages_by_temperature(temperature, max_repeats, small_share):
    bitexts, corpus = [Bitext(0, "en", "fr", True, False), Bitext(1, "en", "de", True, False)], [0] * 990 + [1] * 10
    table = pa.table({"corpus": corpus, "source": ["en"] * 1000, "target": [bitexts[n].target_lang for n in corpus]})
    config = VocabConfig(temperature=temperature, max_repeats=max_repeats)
    sources, targets = sample_text([table[:500], table[500:]], bitexts, np.array([990, 10]), config)
    assert Counter(sources) == {"en": 1000}
    assert Counter(targets) == {"de": round(1000 * small_share), "fr": round(1000 * (1 - small_share))}
