"""Finding blocks of misaligned pairs, and the offset that realigns each.

A two-state hidden Markov model runs over the pairs in the order of the file. Inside a block nearly all pairs are
misaligned, and outside each is misaligned independently. Baum-Welch learns how often blocks begin and end. If the bad
pairs are scattered, it learns that blocks never begin.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raynmt.data.quality.classifier import MIN_NOISE_RATE, sigmoid

# The hidden Markov model.
NOISE_RATE_IN_BLOCK = 0.995
_MAX_PAIR_LOG_RATIO = 8.0
_INITIAL_ENTRY, _MAX_ENTRY = 1e-4, 0.01  # Transition probabilities into a block,
_INITIAL_EXIT, _MAX_EXIT = 0.02, 0.1  # and out of one.
_EM_ROUNDS = 4

# The search for offsets.
_MIN_BLOCK_PAIRS = 4
_PROBES = 8  # The pairs of a block that are scored at each offset.
_SEARCH_RADII = (3, 12, 50)  # Larger offsets are tried only where smaller ones failed.
_MIN_BUDGET, _BUDGET_PER_PAIR = 6000, 0.3  # How many pairings the search may score in one part.
_MAX_PROBE_LOG_RATIO = 4.0
# An offset fits if its probes have a high mean log ratio, or a positive one far above that of any other offset.
_MIN_MEAN, _MIN_MARGIN = 1.5, 3.0
_MAX_MEDIAN_WITHOUT_OFFSET = -1.5  # The median log ratio of a block for which no offset fits.
_MAX_EXTENSION = 16  # In pairs, at each end.

PairingScorer = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given source rows [n] and target rows [n], returns the log ratios [n] of the pairs that they make."""


@dataclass(frozen=True)
class BlockPosteriors:
    in_block: np.ndarray
    """[pairs]: the probability that a pair is in a block."""
    in_block_by_neighbours: np.ndarray
    """[pairs]: the same, given every score but the pair's own."""
    noise_rate_outside: float
    """The misaligned fraction of the pairs outside blocks."""


@dataclass(frozen=True)
class BlockRows:
    """A block as rows of a part, from `start` up to but not including `stop`."""

    start: int
    stop: int
    offset: int | None


def _forward(likelihoods: np.ndarray, entry: float, exit: float) -> np.ndarray:
    """[pairs]: the odds of being in a block, given the pairs before.

    A two-state chain is reversible, so the backward pass is this function on the reversed likelihoods.
    """

    def step(odds: float, likelihood: float) -> float:
        odds *= likelihood
        return (entry + odds * (1 - exit)) / (1 - entry + odds * exit)

    return np.fromiter(itertools.accumulate(likelihoods[:-1].tolist(), step, initial=entry / exit), float)


def block_posteriors(log_ratios: np.ndarray, noise_rate: float) -> BlockPosteriors:
    """`log_ratios` [pairs] is log(p(pair | good) / p(pair | misaligned)). `noise_rate` is the whole corpus's."""
    ratios = np.exp(log_ratios.clip(-_MAX_PAIR_LOG_RATIO, _MAX_PAIR_LOG_RATIO))
    entry, exit, scattered = _INITIAL_ENTRY, _INITIAL_EXIT, noise_rate
    for _ in range(_EM_ROUNDS):
        outside = scattered + (1 - scattered) * ratios
        likelihoods = (NOISE_RATE_IN_BLOCK + (1 - NOISE_RATE_IN_BLOCK) * ratios) / outside
        before, after = _forward(likelihoods, entry, exit), _forward(likelihoods[::-1], entry, exit)[::-1]
        by_neighbours = np.log(before * after * exit / entry)
        in_block = sigmoid(by_neighbours + np.log(likelihoods))

        # A block begins at a pair if the pair is in one, and the chain came there from outside.
        entries = (in_block[1:] * entry / (entry + (before * likelihoods)[:-1] * (1 - exit))).sum()
        pairs_outside = (1 - in_block).sum() + 1
        entry = min((entries + 0.1) / (pairs_outside + 0.1 / _INITIAL_ENTRY), _MAX_ENTRY)
        exit = min((entries + 1) / (in_block.sum() + 1 / _INITIAL_EXIT), _MAX_EXIT)
        bad_outside = ((1 - in_block) * scattered / outside).sum()
        scattered = float(np.clip(bad_outside / pairs_outside, MIN_NOISE_RATE, noise_rate))
    return BlockPosteriors(in_block, sigmoid(by_neighbours), scattered)


def _find_offsets(bounds: np.ndarray, rows: int, score_pairings: PairingScorer) -> dict[int, int]:
    """The offset of each block that has one, by its index in `bounds` [blocks, 2]. Earlier blocks get budget first."""
    found: dict[int, int] = {}
    budget, searched = _MIN_BUDGET + int(_BUDGET_PER_PAIR * rows), 0
    for radius in _SEARCH_RADII:
        offsets = np.array([sign * size for size in range(searched + 1, radius + 1) for sign in (1, -1)])
        blocks = [block for block in range(len(bounds)) if block not in found][: budget // (_PROBES * len(offsets))]
        if not blocks:
            break
        starts, sizes = bounds[blocks, 0], bounds[blocks, 1] - bounds[blocks, 0]
        probes = starts[:, None] + ((np.arange(_PROBES) + 0.5) / _PROBES * sizes[:, None]).astype(int)
        sources, targets = np.broadcast_arrays(probes[:, None], probes[:, None] + offsets[:, None])
        inside = (targets >= 0) & (targets < rows)
        log_ratios = np.zeros(sources.shape)  # [blocks, offsets, probes]
        log_ratios[inside] = np.nan_to_num(score_pairings(sources[inside], targets[inside]))
        means = log_ratios.clip(-_MAX_PROBE_LOG_RATIO, _MAX_PROBE_LOG_RATIO).mean(2)
        second, best = np.sort(means)[:, -2:].T
        fits = (best >= _MIN_MEAN) | ((best > 0) & (best - second >= _MIN_MARGIN))
        found |= {blocks[index]: int(offsets[means[index].argmax()]) for index in np.flatnonzero(fits)}
        budget, searched = budget - sources.size, radius
    return found


def _extend(blocks: list[BlockRows], log_ratios: np.ndarray, score_pairings: PairingScorer) -> list[BlockRows]:
    """Move each end outwards as far as the sources fit the targets at the block's offset better than their own."""
    steps, rows = np.arange(_MAX_EXTENSION), len(log_ratios)
    sources = np.array([[block.start - 1 - steps, block.stop + steps] for block in blocks])  # [blocks, ends, steps]
    targets = sources + np.array([block.offset or 0 for block in blocks])[:, None, None]
    tried = (sources != targets) & (np.minimum(sources, targets) >= 0) & (np.maximum(sources, targets) < rows)
    gains = np.full(sources.shape, -np.inf)
    if tried.any():
        shifted, own = np.nan_to_num(score_pairings(sources[tried], targets[tried])), log_ratios[sources[tried]]
        gains[tried] = shifted.clip(-_MAX_PROBE_LOG_RATIO, _MAX_PROBE_LOG_RATIO) - own.clip(0, 2 * _MAX_PROBE_LOG_RATIO)
    totals = gains.cumsum(2)
    extensions = np.where(totals.max(2) > 0, totals.argmax(2) + 1, 0).tolist()
    next_starts = [*(block.start for block in blocks[1:]), rows]
    extended: list[BlockRows] = []
    for block, (before, after), next_start in zip(blocks, extensions, next_starts, strict=True):
        start = max(block.start - before, extended[-1].stop if extended else 0)
        extended.append(BlockRows(start, min(block.stop + after, next_start), block.offset))
    return extended


def find_blocks(in_block: np.ndarray, log_ratios: np.ndarray, score_pairings: PairingScorer | None) -> list[BlockRows]:
    """The runs of rows where `in_block` [pairs] is true, if an offset realigns them or their pairs are clearly bad.

    The other runs are text that the scorer knows little about, such as lists of rare words.
    """
    bounds = np.flatnonzero(np.diff(in_block, prepend=False, append=False)).reshape(-1, 2)
    sizes = bounds[:, 1] - bounds[:, 0]
    bounds = bounds[np.argsort(-sizes, kind="stable")[: (sizes >= _MIN_BLOCK_PAIRS).sum()]]
    offsets = _find_offsets(bounds, len(in_block), score_pairings) if score_pairings else {}
    blocks = [
        BlockRows(start, stop, offsets.get(index))
        for index, (start, stop) in enumerate(bounds.tolist())
        if index in offsets or np.median(log_ratios[start:stop]) <= _MAX_MEDIAN_WITHOUT_OFFSET
    ]
    blocks.sort(key=lambda block: block.start)
    return _extend(blocks, log_ratios, score_pairings) if score_pairings and offsets else blocks
