"""Data selection in the stream and in the loop. Over half of the corpus is bad, including all its easiest pairs."""

import itertools
from collections import Counter

import numpy as np
import pytest

from raynmt.config.schema import QualityConfig
from raynmt.data.corpus import read_window
from raynmt.data.curriculum.data_selection import percentile_cutoffs, quality_percentiles, scheduled_selection
from raynmt.data.curriculum.stream import Stream
from tests.support import noisy_pairs
from tests.support.runs import configure, metrics, prepare, train, write_pairs
from tests.training.test_loop import assert_same_weights

SCHEDULE = {"quality.narrow_from": 0.1, "quality.narrow_until": 0.75, "curriculum.window": 1}
SMALLEST = {"model.encoder_layers": 1, "model.decoder_layers": 1, "train.checkpoint_every": None}


def open_stream(corpus, **overrides):
    keys = {"train.batch_tokens": 200, "train.max_steps": None, "curriculum.window": 2, "quality.narrow_until": 0}
    return Stream(corpus, configure(keys | overrides), read_window, None)


def sources(draw):
    return [tuple(ids) for ids in draw.batch.source.tolist()]


def has_bad_pair(corpus, draw):
    """The word that marks them is not in the vocabulary, and starts the target."""
    marker = corpus.vocabularies.target.encode(["Zzz"]).values[0]
    return bool((draw.batch.target.values[draw.batch.target.starts] == marker).any())


def test_percentiles_and_the_schedule_by_hand():
    scores, is_bad = np.array([5.0, 9, 7, 7, 1, 2, 3]), np.array([0, 0, 0, 0, 1, 1, 0], bool)
    assert quality_percentiles(scores, is_bad, np.array([0, 0, 0, 0, 0, 0, 1])).tolist() == [76, 1, 26, 26, 151, 101, 1]
    config = QualityConfig(narrow_from=0.25, narrow_until=0.75)
    assert [scheduled_selection(config, done) for done in (0, 0.25, 0.5, 0.75, 2)] == [0, 0, 0.5, 1, 1]
    cutoffs = [percentile_cutoffs(config, [0.4, 1, 0], progress).tolist() for progress in (0, 0.5, 1)]
    assert cutoffs == [[200, 200, 200], [150, 200, 150], [100, 200, 100]]
    assert percentile_cutoffs(QualityConfig(keep=0.2), [0.4, 1, 0]).tolist() == [50, 20, 120]


def test_competence_is_a_fraction_of_the_pairs_that_are_kept(noisy_corpus):
    assert not noisy_corpus.percentile_counts("rarity")[:10, :, :101].any()
    stream, seen = open_stream(noisy_corpus), set()
    for _ in range(40):
        draw = stream.draw(lambda _: 0.3)
        assert not has_bad_pair(noisy_corpus, draw)
        assert draw.max_difficulty <= draw.competence <= 0.3
        seen.update(sources(draw))
    assert len(seen) == round(draw.competence * stream.epoch_pairs) > 0.27 * stream.epoch_pairs


def test_after_selection_an_epoch_sees_each_good_pair_once(noisy_corpus):
    stream, early = open_stream(noisy_corpus, **{"quality.narrow_until": 0.5}), []
    while (draw := stream.draw(lambda _: 1, lambda _: min(1, len(early) / 10))).narrowing < 1:
        early.append(draw)
    assert early[0].kept_share == 1 and has_bad_pair(noisy_corpus, early[0])
    assert draw.kept_share == pytest.approx(noisy_corpus.manifest.good_fractions[0])
    seen = Counter()
    while seen.total() < stream.epoch_pairs:
        assert not has_bad_pair(noisy_corpus, draw)
        seen.update(sources(draw))
        draw = stream.draw(lambda _: 1)
    assert len(seen) == seen.total() == noisy_corpus.manifest.train_pairs - noisy_corpus.manifest.bad_pairs


def test_a_weighted_corpus_without_scores_keeps_its_pairs_and_its_weight(tmp_path):
    extra = [{"corpus": write_pairs(tmp_path, [(f"Item {n}", f"Objet {n}") for n in range(50)], "more"), "weight": 3}]
    corpus = prepare(tmp_path / "out", noisy_pairs.corpus_keys(tmp_path) | {"data.extra": extra})
    stream, drawn = open_stream(corpus, **{"quality.keep": 0.1, "curriculum.c0": 1}), []
    assert stream.epoch_pairs == pytest.approx(0.1 * corpus.manifest.corpora[0].pairs + 3 * 50, abs=5)
    while len(drawn) < stream.epoch_pairs:
        drawn += map(corpus.vocabularies.source.decode, sources(stream.draw(lambda _: 1)))
    assert len(drawn) == stream.epoch_pairs
    assert sum(source.startswith("Item") for source in drawn) == 150


def test_a_fraction_that_equal_scores_cannot_give_is_warned_of(tmp_path, caplog):
    (tmp_path / "scores").write_text("1\n" * 20)
    keys = {
        "data.train": write_pairs(tmp_path, noisy_pairs.PAIRS[:20]),
        "vocab.type": "word",
        "quality.scorer": "column",
    }
    open_stream(prepare(tmp_path / "out", keys | {"quality.column": tmp_path / "scores"}), **{"quality.keep": 0.5})
    assert "quality.keep is 0.5, but 100% is kept" in caplog.text


def test_scores_that_find_nothing_leave_the_stream_as_it_is_without_them(tmp_path):
    keys = {"data.train": write_pairs(tmp_path, noisy_pairs.PAIRS[:40]), "data.valid": None, "vocab.type": "word"}
    drawn = []
    for scorer in ("lexical", "none"):
        corpus = prepare(tmp_path / scorer, keys | {"quality.scorer": scorer})
        stream = open_stream(corpus, **{"train.batch_tokens": 20, "quality.narrow_until": 0.5})
        drawn.append([sources(stream.draw(lambda _, step=step: step / 20)) for step in range(50)])
    assert drawn[0] == drawn[1]


def test_selection_resumes_bit_for_bit_and_is_the_same_on_another_layout(tmp_path, noisy_corpus):
    keys = SMALLEST | SCHEDULE | {"data.prepared": str(noisy_corpus.folder), "train.max_steps": 20}
    whole, _ = train(tmp_path / "whole", keys)
    fractions = [row["kept_share"] for row in metrics(whole)]
    assert fractions == sorted(fractions, reverse=True) and fractions[0] == 1 and len(set(fractions)) > 3
    assert fractions[15:] == pytest.approx(noisy_corpus.manifest.good_fractions * 5)

    def stream_of(run):
        return [[row[key] for key in ("narrowing", "kept_share", "competence", "tokens")] for row in metrics(run)]

    train(tmp_path / "parts", keys, pause_at=7)
    parts, _ = train(tmp_path / "parts", keys)
    assert stream_of(parts) == stream_of(whole)
    assert_same_weights(parts, whole)
    wide, _ = train(tmp_path / "wide", keys | {"parallel.replicas": 2})
    assert stream_of(wide) == stream_of(whole)
    assert_same_weights(wide, whole, 1e-8)


@pytest.mark.parametrize("limit", [{"train.max_epochs": 0.25}, {"train.max_minutes": 0.01}, {}], ids=str)
def test_selection_ends_under_any_limit_or_none(tmp_path, noisy_corpus, limit):
    keys = SMALLEST | {"data.prepared": str(noisy_corpus.folder), "train.max_steps": None} | limit
    good_fraction = noisy_corpus.manifest.good_fractions[0]
    keys |= {"quality.narrow_until": 0.5 if limit else 0.02}
    run, summary = train(
        tmp_path, keys, pause_at=lambda progress: not limit and progress.kept_share < good_fraction + 1e-9
    )
    rows = metrics(run)
    assert rows[0]["narrowing"] == 0
    for before, row in itertools.pairwise(rows):
        done = before["seconds"] / 0.6 if "train.max_minutes" in limit else before["epochs"] / (0.25 if limit else 10)
        assert row["narrowing"] == 1 or done < keys["quality.narrow_until"]
    if "train.max_epochs" in limit:  # Of the good pairs.
        assert summary["steps"] < 0.25 * good_fraction * noisy_corpus.manifest.target_tokens / 100 * 1.6
