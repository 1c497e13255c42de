"""Assessing a corpus with raw scorers, whose scales must be calibrated."""

from dataclasses import dataclass

import numpy as np
import pytest

from raynmt.data.quality.records import MAX_BLOCKS, NO_BAD_GROUP, MisalignedBlock
from tests.data.quality.corpora import assessed, misalign, table_of, text_of

PAIRS = 4000
NUMBERS = [str(number) for number in range(PAIRS)]


@dataclass(frozen=True)
class Column:
    name: str = "column"

    def fit(self, text, mapper, work):
        pass

    def score(self, table, part, work):
        return table["score"].to_numpy()


@dataclass(frozen=True)
class Matching(Column):
    """Pairs with equal sides score `gap` standard deviations higher, before `rescale`."""

    gap: float = 6.0
    rescale: object = np.positive

    def score(self, table, part, work):
        sources, targets = (np.array(table[side].to_pylist(), int) for side in ("source", "target"))
        noise = np.random.default_rng(0).normal(size=3 * PAIRS)[2 * sources + targets]
        return self.rescale(self.gap * (sources == targets) + noise)


def by_column(folder, scores):
    return assessed(folder, text_of(table_of([""] * len(scores), [""] * len(scores), scores)), Column())


@pytest.mark.parametrize("rescale", [np.positive, np.exp, lambda scores: scores * 1e-6 - 5])
@pytest.mark.parametrize("noise_rate", [0, 0.05, 0.6])
def test_the_noise_rate_is_estimated_on_any_scale(tmp_path, rescale, noise_rate):
    bad = np.random.default_rng(1).random(PAIRS) < noise_rate
    text = text_of(table_of(NUMBERS, misalign(NUMBERS, np.flatnonzero(bad))), part_pairs=1500)
    assessment, _, causes = assessed(tmp_path, text, Matching(rescale=rescale))
    assert assessment.corpora[0].bad_share == pytest.approx(bad.mean(), abs=0.04)
    assert ((causes != "") == bad).mean() > 0.97
    assert not assessment.blocks


def test_neighbours_find_a_block_whose_pairs_alone_are_in_doubt(tmp_path):
    targets = [*NUMBERS[:1000], *NUMBERS[1001:1201], *NUMBERS[1200:]]
    assessment, _, causes = assessed(tmp_path, text_of(table_of(NUMBERS, targets)), Matching(gap=2.5))
    assert [block.offset for block in assessment.blocks] == [-1]
    assert (causes[1000:1200] == "shifted").mean() > 0.95 and (np.delete(causes, range(1000, 1200)) == "").mean() > 0.99


@pytest.mark.parametrize(
    "draw",
    [
        lambda generator: generator.normal(size=PAIRS),
        lambda generator: generator.random(PAIRS),
        lambda generator: -generator.lognormal(size=PAIRS),
        lambda generator: generator.binomial(4, 0.7, PAIRS).astype(float),
        lambda generator: generator.normal(size=PAIRS).round(1),
        lambda generator: np.ones(PAIRS),
    ],
)
def test_a_column_with_one_group_keeps_all_pairs_in_their_order(tmp_path, draw):
    column = draw(np.random.default_rng(0))
    assessment, scores, causes = by_column(tmp_path, column)
    assert assessment.corpora[0].note == NO_BAD_GROUP and set(causes) == {""}
    assert (np.diff(scores[np.argsort(column)]) >= 0).all()
    assert len(np.unique(scores)) >= 0.99 * len(np.unique(column))


@pytest.mark.parametrize("spread", [0, 15])
def test_a_column_with_two_groups_is_cut_between_them(tmp_path, spread):
    generator = np.random.default_rng(0)
    bad = generator.random(PAIRS) < 0.6
    column = np.where(bad, 0, 100) + spread * generator.normal(size=PAIRS)
    column[:50], bad[:50] = np.nan, False
    _, _, causes = by_column(tmp_path, column)
    assert ((causes != "") == bad).mean() > 0.99 and set(causes[:50]) == {""}


def test_only_the_longest_blocks_are_listed(tmp_path):
    column = np.tile(np.repeat([1.0, 0.0], [60, 20]), 150)
    column[-40:] = 0
    assessment, _, _ = by_column(tmp_path, column)
    assert (len(assessment.blocks), assessment.block_count) == (MAX_BLOCKS, 150)
    assert assessment.blocks[-1] == MisalignedBlock(0, 11961, 12000, None)
