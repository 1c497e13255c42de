"""The text that a multilingual vocabulary is learnt from, with each language's share set by a temperature."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from raynmt.config.schema import VocabConfig
from raynmt.data.curriculum.balance import Balance
from raynmt.data.manifest import Bitext
from raynmt.data.parts import SIDES


def roles_of_sides(bitexts: Sequence[Bitext]) -> np.ndarray:
    """[roles, bitexts, sides]: whether a stored side is ever read as a source (role 0), or as a target (role 1)."""
    as_source = np.array([(each.forward, each.backward) for each in bitexts])
    return np.stack([as_source, as_source[:, ::-1]])


def _quotas(bitexts: Sequence[Bitext], sizes: np.ndarray, config: VocabConfig) -> np.ndarray:
    """[bitexts, sides]: how many sentences to take of each side, which has `sizes` [bitexts, sides] in one role."""
    _, languages = np.unique([(each.source_lang, each.target_lang) for each in bitexts], return_inverse=True)
    languages = languages.reshape(sizes.shape)
    totals = np.bincount(languages.ravel(), sizes.ravel())
    shares = Balance(totals, config.max_repeats).by_temperature(config.temperature)
    wanted = min(config.sample, sizes.sum()) * shares[languages] * sizes / np.maximum(1, totals[languages])
    return np.asarray(np.maximum(np.rint(wanted), sizes > 0), np.int64)


def sample_text(
    tables: Iterable[pa.Table], bitexts: Sequence[Bitext], pairs: np.ndarray, config: VocabConfig
) -> tuple[list[str], list[str]]:
    """The sources and the targets of a sample. `tables` are in a random order, and have about `pairs` [bitexts].

    A language with fewer sentences than its share has them repeated.
    """
    quotas = np.array([_quotas(bitexts, plays * pairs[:, None], config) for plays in roles_of_sides(bitexts)])
    lacking = np.minimum(quotas.max(axis=(0, 2)), pairs)
    taken: list[list[pa.Table]] = [[] for _ in bitexts]
    for table in tables:
        corpus = table["corpus"].to_numpy()
        order, counts = np.argsort(corpus, kind="stable"), np.bincount(corpus, minlength=len(bitexts))
        starts, table = np.cumsum(counts) - counts, table.select(SIDES)
        counts = np.minimum(counts, lacking)
        for index in np.flatnonzero(counts).tolist():
            taken[index].append(table.take(order[starts[index] : starts[index] + counts[index]]))
        if not (lacking := lacking - counts).any():
            break
    sample: tuple[list[str], list[str]] = [], []
    for index, (side_index, side) in itertools.product(range(len(bitexts)), enumerate(SIDES)):
        texts = [text for table in taken[index] for text in table[side].to_pylist()]
        for role, sentences in enumerate(sample):
            sentences += itertools.islice(itertools.cycle(texts), quotas[role, index, side_index])
    return sample
