"""The stream of many directions: its shares, its curriculum, its passes and its resumption."""

import contextlib
from collections import Counter

import numpy as np
import pytest

from raynmt.config.schema import BalanceConfig
from raynmt.data.corpus import read_window
from raynmt.data.curriculum.balance import Balance
from raynmt.data.curriculum.mixed_stream import open_stream
from raynmt.data.curriculum.stream import Position
from raynmt.data.manifest import TrainedDirection
from raynmt.storage import records
from tests.support.many_languages import decoded, origin, prepare_directions, ranked, write_pair
from tests.support.runs import configure

NAMES = ["en>fr", "fr>en", "en>de", "de>en"]
BAD_EVERY = 4


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """2,000 pairs of French with the user's scores, and 100 of German, of which the first 20 weigh three times."""
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "scores").write_text("".join(f"{(row % BAD_EVERY > 0) * 10 + row % 97 / 97}\n" for row in range(2000)))
    extra = [
        {"corpus": write_pair(folder, ("en", "de"), range(3000, 3020), "heavy"), "weight": 3},
        {"corpus": write_pair(folder, ("de", "en"), range(3020, 3100), "light")},
    ]
    keys = {"data.extra": extra, "data.valid": write_pair(folder, ("en", "fr"), range(5000, 5005), "valid")}
    keys |= {"quality.scorer": "column", "quality.column": str(folder / "scores")}
    return prepare_directions(folder / "corpus", write_pair(folder, ("en", "fr"), range(2000)), NAMES, keys)


def opened(corpus, overrides=None, position=None, read=read_window):
    keys = {"train.batch_sentences": 20, "train.max_steps": None, "curriculum.window": 5, "quality.keep": 1}
    keys |= {"balance.by": "temperature"}
    return contextlib.closing(open_stream(corpus, configure(keys | (overrides or {})), read, position))


def draw(corpus, stream, batches, competence=1.0):
    """The direction's name and the row of each pair."""
    found = []
    for _ in range(batches):
        batch = stream.draw(lambda _: competence).batch
        for index, (source, target) in zip(batch.directions, decoded(corpus, batch.source, batch.target), strict=True):
            (source_lang, row), (target_lang, target_row) = origin(source), origin(target)
            assert (f"{source_lang}>{target_lang}", row) == (NAMES[index], target_row)
            found.append((NAMES[index], row))
    return found


def test_shares_follow_the_temperature_within_the_cap():
    sizes = np.array([9000.0, 990, 10])
    assert Balance(sizes, 1000).by_temperature(1) == pytest.approx([0.9, 0.099, 0.001])
    assert Balance(sizes, 1000).by_temperature(5) == pytest.approx(sizes**0.2 / (sizes**0.2).sum())
    assert Balance(sizes, 4).capped(np.ones(3)) == pytest.approx([0.6, 0.396, 0.004])
    assert Balance(sizes, 1).by_temperature(5) == pytest.approx([0.9, 0.099, 0.001])
    assert Balance(sizes, 4).capped(np.array([0, 0, 1.0])) == pytest.approx(
        [0.996 * 9000 / 9990, 0.996 * 990 / 9990, 0.004]
    )


def test_competence_starts_by_dividing_the_target_tokens():
    # The corpora have 3,200 and 100 tokens, so at a temperature of 5 the first gets twice as many as the second.
    directions, balance = [TrainedDirection("en", "fr", 80, 3200), TrainedDirection("en", "zh", 10, 100)], [80.0, 10]
    shares = Balance(np.array(balance), 10).first_shares(BalanceConfig(by="competence"), directions)
    assert shares == pytest.approx([1 / 3, 2 / 3])
    capped = Balance(np.array(balance), 3).first_shares(BalanceConfig(by="competence"), directions)
    assert capped == pytest.approx([2 / 3, 1 / 3])


def split_directions(corpus, stream, batches):
    """The directions in which some target is not encoded as the vocabulary would encode it."""
    found, vocabulary = set(), corpus.vocabularies.target
    for _ in range(batches):
        batch = stream.draw(lambda _: 1.0).batch
        targets = batch.target.tolist()
        usual = vocabulary.encode(list(map(vocabulary.decode, targets))).tolist()
        found |= {
            NAMES[index] for index, one, other in zip(batch.directions, targets, usual, strict=True) if one != other
        }
    return found


@pytest.mark.parametrize(
    ("keys", "split"),
    [({}, {"en>de", "de>en"}), ({"balance.subword_sampling": 0}, set()), ({"balance.temperature": 1}, set())],
)
def test_only_directions_that_repeat_more_than_the_corpus_have_their_subwords_sampled(corpus, keys, split):
    """German has 18% of the pairs in each direction, and so after 60 batches it is two passes ahead."""
    with opened(corpus, keys | {"curriculum.c0": 1}) as stream:
        assert not split_directions(corpus, stream, 55)
        assert split_directions(corpus, stream, 500) == split


def test_at_a_temperature_of_one_an_epoch_has_each_pair_as_often_as_its_weight(corpus):
    with opened(corpus, {"balance.temperature": 1, "curriculum.c0": 1, "curriculum.window": 107}) as stream:
        assert stream.epoch_pairs == 2 * (2000 + 3 * 20 + 80)
        counts = Counter(draw(corpus, stream, 214))
    rows = {"fr": range(2000), "de": range(3000, 3100)}
    assert counts == {
        (n, row): 3 if 3000 <= row < 3020 else 1 for n in NAMES for row in rows[n.replace("en", "").strip(">")]
    }


def test_the_stream_mixes_by_temperature_and_then_by_the_shares_it_is_given(corpus):
    with opened(corpus, {"curriculum.c0": 1}) as stream:
        small = 140**0.2 / (2 * 140**0.2 + 2 * 2000**0.2)
        before = draw(corpus, stream, 50)
        assert Counter(name for name, _ in before)["de>en"] / 1000 == pytest.approx(small, abs=0.01)
        stream.set_shares(np.array([6, 0, 1, 3]))
        after = draw(corpus, stream, 50)
        assert stream.shares == pytest.approx([0.6, 0, 0.1, 0.3])
    assert Counter(name for name, _ in after) == {"en>fr": 600, "en>de": 100, "de>en": 300}
    french = [row for name, row in before + after if name == "en>fr"]
    assert len(set(french)) == len(french)


def test_the_early_curriculum_has_the_easiest_pairs_of_every_direction(corpus):
    table, pairs = ranked(corpus)
    keys = zip(table["direction"].to_pylist(), pairs, strict=True)
    cdf = dict(
        zip(((NAMES[index], origin(source)[1]) for index, (source, _) in keys), table["cdf"].to_pylist(), strict=True)
    )
    with opened(corpus, {"curriculum.c0": 0.4}) as stream:
        drawn = draw(corpus, stream, 60, competence=0.4)
        assert stream.competence == 0.4 and not stream.is_past_curriculum
    for name in NAMES:
        assert 0.3 < max(cdf[each] for each in drawn if each[0] == name) <= 0.4


def test_data_selection_leaves_pairs_out_in_both_directions_and_keeps_the_shares(corpus):
    with opened(corpus, {"quality.keep": 0.75, "curriculum.c0": 1}) as stream:
        drawn, shares = draw(corpus, stream, 50), stream.shares
    assert all(row % BAD_EVERY for name, row in drawn if "fr" in name)
    assert [sum(name == each for name, _ in drawn) / 1000 for each in NAMES] == pytest.approx(shares, abs=0.01)


def test_a_pool_that_selection_has_emptied_grows(corpus):
    with opened(corpus, {"quality.keep": 0.01, "train.batch_sentences": 1}) as stream:
        assert {name for name, _ in draw(corpus, stream, 40, competence=0.01)} == set(NAMES)


def test_a_resumed_stream_knows_how_often_each_direction_has_repeated(corpus):
    with opened(corpus, {"curriculum.c0": 1}) as stream:
        split_directions(corpus, stream, 80)
        stored = records.to_json(stream.position)
    with opened(corpus, {"curriculum.c0": 1}, records.parse(Position, stored, "a checkpoint")) as stream:
        assert split_directions(corpus, stream, 5) == {"en>de", "de>en"}


@pytest.mark.parametrize("pause", [0, 3, 8, 15, 27])
def test_a_resumed_stream_goes_on_exactly(corpus, pause):
    keys = {"train.typos": 0.5, "train.subword_sampling": 0.1, "quality.keep": 0.5, "quality.narrow_until": 1}

    def steps(stream, first, last):
        for step in range(first, last):
            if step % 7 == 6:
                stream.set_shares(np.array([1, 2, step, 3]))
            batch = stream.draw(
                lambda ahead, step=step: (step + ahead) / 20, lambda _, step=step: min(1, step // 5 / 4)
            ).batch
            yield batch.source.tolist(), batch.target.tolist(), batch.directions.tolist(), batch.weights.tolist()

    with opened(corpus, keys) as stream:
        list(steps(stream, 0, pause))
        stored = records.to_json(stream.position)
        expected = list(steps(stream, pause, 36))
        assert stream.is_past_curriculum
    with opened(corpus, keys, records.parse(Position, stored, "a checkpoint")) as stream:
        assert list(steps(stream, pause, 36)) == expected


def test_an_epoch_reads_each_row_group_about_once(corpus):
    groups = []

    def read(folder, wanted):
        groups.extend((shard, group) for shard, own in wanted for group in own)
        return read_window(folder, wanted)

    with opened(corpus, {"balance.temperature": 1, "curriculum.c0": 1}, read=read) as stream:
        draw(corpus, stream, 200)
    assert len(groups) == len(set(groups)) == sum(corpus.shards("rarity").groups)
