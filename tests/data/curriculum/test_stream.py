"""What must hold of the stream, on a real prepared corpus."""

import copy
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raynmt.data import demo
from raynmt.data.corpus import read_window, to_pairs
from raynmt.data.curriculum import ranking
from raynmt.data.curriculum.stream import Stream
from raynmt.data.parts import in_turn
from tests.support.runs import configure, prepare

few = settings(max_examples=8)
seeds, paces = st.integers(0, 1000), st.floats(0.02, 0.6)


@pytest.fixture(scope="module")
def cdf_of(corpus):
    everything = [(shard, range(groups)) for shard, groups in enumerate(corpus.shards("rarity").groups)]
    pairs = to_pairs(read_window(corpus.ranking_folder("rarity"), everything))
    return dict(zip(map(tuple, pairs.source.tolist()), pairs.cdf, strict=True))


def open_stream(corpus, seed, read=read_window, position=None, **overrides):
    keys = {"train.seed": seed, "train.batch_tokens": 400, "train.max_steps": None, "curriculum.window": 5}
    return Stream(corpus, configure(keys | overrides), read, position)


def draws(stream, count, pace):
    return [stream.draw(lambda _: pace * (stream.position.window.index + 1)) for _ in range(count)]


def sources(drawn):
    return [[tuple(ids) for ids in each.batch.source.tolist()] for each in drawn]


@few
@given(seeds, paces)
def test_no_pair_above_the_competence_is_trained_on(corpus, cdf_of, seed, pace):
    drawn = draws(open_stream(corpus, seed), 40, pace)
    assert drawn[0].competence < 0.05 < drawn[-1].competence
    for each, batch in zip(drawn, sources(drawn), strict=True):
        cdfs = [cdf_of[source] for source in batch]
        assert max(cdfs) == each.max_difficulty <= each.competence
        weights = [(cdf / each.competence) ** 0.5 if each.competence < 1 else 1 for cdf in cdfs]
        assert each.batch.weights == pytest.approx(weights)


@few
@given(seeds, paces)
def test_batches_depend_on_the_seed_and_never_on_timing(corpus, seed, pace):
    def slowly(folder, row_groups):
        time.sleep(0.02)
        return read_window(folder, row_groups)

    usual = sources(draws(open_stream(corpus, seed), 15, pace))
    assert sources(draws(open_stream(corpus, seed, slowly), 15, pace)) == usual
    assert sources(draws(open_stream(corpus, seed + 1), 15, pace)) != usual


@few
@given(seeds, paces, st.integers(1, 40))
def test_resuming_seeks_and_replays_nothing(corpus, seed, pace, stop):
    stream, reads = open_stream(corpus, seed), []
    draws(stream, stop, pace)
    position = copy.deepcopy(stream.position)
    resumed = open_stream(corpus, seed, lambda *wanted: reads.append(wanted) or read_window(*wanted), position)
    first = draws(resumed, 1, pace)
    assert len(reads) <= 3  # This window, the next if it was used up, and one ahead.
    assert sources(first + draws(resumed, 12, pace)) == sources(draws(stream, 13, pace))


@settings(max_examples=3)
@given(seeds)
def test_at_full_competence_each_epoch_sees_each_pair_once(corpus, cdf_of, seed):
    stream = open_stream(corpus, seed)
    while (drawn := draws(stream, 1, 0.4))[0].competence < 1:
        pass
    for _ in range(2):
        seen = Counter()
        while seen.total() < len(cdf_of):
            seen.update(sources(drawn)[0])
            drawn = draws(stream, 1, 0.4)
        assert seen == Counter(cdf_of.keys())


def test_a_small_pool_is_passed_over_evenly_without_duplicates_in_a_batch(corpus):
    stream, seen = open_stream(corpus, 1, **{"curriculum.window": 20}), Counter()
    while (batch := sources(draws(stream, 1, 0))[0]) and stream.position.window.index == 0:
        assert len(set(batch)) == len(batch)
        seen.update(batch)
    assert len(seen) >= 3 * len(batch)  # The first pool holds a few batches, though c0 would give one.
    assert len(set(seen.values())) == 1
    assert min(seen.values()) > 1


def test_only_two_windows_are_ever_read_ahead_of_training(corpus):
    ranking.rank(corpus, "random", in_turn)
    tables = []
    keys = {"curriculum.competence": "none", "curriculum.window": 2}
    stream = open_stream(corpus, 1, lambda *wanted: tables.append(read_window(*wanted)) or tables[-1], **keys)
    trained = 0
    for _ in range(60):
        trained += len(draws(stream, 1, 1)[0].batch)
        assert sum(map(len, tables)) - trained < 2.5 * 8 * stream.position.window_pairs < stream.epoch_pairs / 3


def test_a_weight_of_a_thousand_sets_the_mix_and_not_the_length_of_a_window(tmp_path):
    keys = {"data.train": "demo:valid", "data.valid": None, "data.extra": [{"corpus": "demo:test", "weight": 1000}]}
    keys |= {"data.test": None, "curriculum.competence": "none"}
    corpus = prepare(tmp_path, keys)
    stream, extra = open_stream(corpus, 1, **keys), {source for source, _ in demo.generate("demo:test")}
    drawn = [corpus.vocabularies.source.decode(ids) for batch in sources(draws(stream, 100, 1)) for ids in batch]
    assert stream.position.window.index >= 3
    assert 0.995 < sum(source in extra for source in drawn) / len(drawn) <= 1
