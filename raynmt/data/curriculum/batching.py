"""Grouping a window's pairs into global batches, bucketed by length."""

import math
from dataclasses import dataclass

import numpy as np

from raynmt.models.ragged import Ragged


@dataclass(frozen=True)
class Pairs:
    """`cdf` [pairs] is each pair's quantile by difficulty, in (0, 1], and `corpus` [pairs] its corpus id."""

    source: Ragged
    target: Ragged
    cdf: np.ndarray
    corpus: np.ndarray
    directions: np.ndarray | None = None
    """[pairs], under `data.directions`: each pair's index among the corpus's."""


def _cut_evenly(costs: np.ndarray, limit: int) -> list[int]:
    """Where to cut `costs` into the fewest runs of about equal sum. Only a run of one may exceed `limit`."""
    totals = np.append(0, np.cumsum(costs))
    cuts = [0]
    while (start := cuts[-1]) < len(costs):
        remaining = totals[-1] - totals[start]
        even_cost = math.ceil(remaining / math.ceil(remaining / limit))  # With a float, numpy would copy `totals`.
        even_end = np.searchsorted(totals, totals[start] + even_cost)
        latest_end = np.searchsorted(totals, totals[start] + limit, side="right") - 1
        cuts.append(int(max(start + 1, min(even_end, latest_end))))
    return cuts[1:-1]


def bucket(
    pairs: Pairs,
    weights: np.ndarray,
    tokens: int,
    sentences: int | None,
    rng: np.random.Generator,
    by_length: bool = True,
) -> list[np.ndarray]:
    """One pass over the pairs as batches in random order, of similar lengths if `by_length`. Each is an array of rows.

    A batch has at most `sentences` pairs if that is set, and otherwise at most `tokens` target tokens.
    `weights` [corpora] says how often a corpus's pairs appear: at 2.5, twice, and a third time with probability 0.5.
    """
    copies = (weights[pairs.corpus] + rng.random(len(pairs.cdf))).astype(int)
    rows = rng.permutation(np.repeat(np.arange(len(copies)), copies))
    if not len(rows):
        return []
    lengths = np.maximum(pairs.source.lengths, pairs.target.lengths)

    def shortest_first(rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(lengths[rows], kind="stable")]

    rows = shortest_first(rows) if by_length else rows
    costs = np.ones(len(rows), int) if sentences else pairs.target.lengths[rows] + 1
    batches = np.split(rows, _cut_evenly(costs, sentences or tokens))
    if not by_length:
        batches = list(map(shortest_first, batches))  # Replicas take rows in turn, and so get equal work.
    return [batches[index] for index in rng.permutation(len(batches))]
