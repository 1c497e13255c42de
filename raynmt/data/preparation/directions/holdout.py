"""Holding out validation pairs for every direction.

No pair with a held-out sentence is trained on, in any bitext. If each of 100 bitexts that share their English held out
its own 5%, almost nothing would be left. So they hold out the same sentences wherever they can: each takes the pairs
with the lowest hashes in its *pivot*, the one of its languages that more bitexts have.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from raynmt.data.manifest import Bitext
from raynmt.data.parts import byte_lengths
from raynmt.storage.limits import MAX_SENTENCE_TOKENS

HASHES = ["source_hash", "target_hash"]
_HELD_OUT_FRACTION = 0.05
_MAX_PAIRS, _MAX_PAIRS_IN_ALL, _MIN_LIMIT = 2000, 8000, 100  # The limit for one bitext falls as there are more.
_MAX_TRANSLATIONS = 4  # Of one pivot sentence, so that boilerplate does not fill a set.
_COLUMNS = ["source", "target", "corpus", "hash", *HASHES]


def is_short_enough(table: pa.Table) -> np.ndarray:
    """[rows]. There is no vocabulary yet, but a sentence has at most one token more than it has bytes."""
    return np.asarray(np.maximum(*byte_lengths(table)) < MAX_SENTENCE_TOKENS)


def sentence_hashes(table: pa.Table) -> np.ndarray:
    """The distinct hashes of both sides."""
    return np.unique(np.concatenate([table[name].to_numpy() for name in HASHES]))


def count_sides_among(table: pa.Table, hashes: np.ndarray) -> np.ndarray:
    """[rows]: how many of a pair's two sentences have one of these hashes."""
    return np.asarray(np.sum([np.isin(table[name].to_numpy(), hashes) for name in HASHES], axis=0))


def _places_in_runs(*keys: np.ndarray) -> np.ndarray:
    """[rows]: each row's place among the consecutive rows that agree in all `keys`."""
    rows = np.arange(len(keys[0]))
    starts_run = np.logical_or.reduce([key != np.roll(key, 1) for key in keys])
    return np.asarray(rows - np.maximum.accumulate(np.where(starts_run, rows, 0)))


def _first_pairs(tables: Iterator[pa.Table], wanted: np.ndarray, by_target: np.ndarray, held: np.ndarray) -> pa.Table:
    """Each bitext's `wanted` [bitexts] pairs: those with most sentences among `held`, and then by the pivot's hash."""
    chosen: list[pa.Table] = []
    for table in tables:
        table = pa.concat_tables([*chosen, table.filter(wanted[table["corpus"].to_numpy()] > 0).select(_COLUMNS)])
        corpus, hashes = table["corpus"].to_numpy(), table["hash"].to_numpy()
        pivots = np.where(by_target[corpus], table["target_hash"].to_numpy(), table["source_hash"].to_numpy())
        order = np.lexsort((hashes, pivots, -count_sides_among(table, held), corpus))
        order = order[_places_in_runs(corpus[order], hashes[order]) == 0]
        order = order[_places_in_runs(corpus[order], pivots[order]) < _MAX_TRANSLATIONS]
        chosen = [table.take(order[_places_in_runs(corpus[order]) < wanted[corpus[order]]])]
    return chosen[0]


def choose(read: Callable[[], Iterator[pa.Table]], bitexts: Sequence[Bitext], eligible: np.ndarray) -> pa.Table:
    """The pairs to hold out. `read` yields the candidates, and `eligible` [bitexts] is 0 for a bitext that gives none.

    The bitexts of the commonest language choose first. The others then prefer sentences that are held out already.
    """
    limit = np.clip(_MAX_PAIRS_IN_ALL // np.count_nonzero(eligible), _MIN_LIMIT, _MAX_PAIRS)
    wanted = np.where(eligible > 0, np.clip((_HELD_OUT_FRACTION * eligible).astype(int), 1, limit), 0)
    counts = Counter(code for each in bitexts for code in (each.source_lang, each.target_lang))
    ranks = {code: rank for rank, (code, _) in enumerate(counts.most_common())}
    sides = np.array([(ranks[each.source_lang], ranks[each.target_lang]) for each in bitexts])
    by_target, goes_first = sides[:, 1] < sides[:, 0], sides.min(axis=1) == 0
    chosen, held = [], np.zeros(0, np.uint64)
    for turn in (wanted * goes_first, wanted * ~goes_first):
        if turn.any():
            chosen.append(_first_pairs(read(), turn, by_target, held))
            held = sentence_hashes(chosen[-1])
    return pa.concat_tables(chosen)
