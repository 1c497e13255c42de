"""The decision which pairs of one part are bad, from each pair's calibrated scores and from its neighbours'."""

import numpy as np
import pyarrow as pa

from raynmt.data.quality.blocks import NOISE_RATE_IN_BLOCK, BlockRows, PairingScorer, block_posteriors, find_blocks
from raynmt.data.quality.records import LOW_SCORE, SHIFTED, WRONG_LANGUAGE
from raynmt.data.quality.scorer import CalibratedScores, Prior


def _table(scores: np.ndarray, shifted: np.ndarray, wrong_language: np.ndarray) -> pa.Table:
    scores = scores.astype(np.float32)
    causes = np.select([wrong_language, shifted], [0, 1], 2)
    names = pa.array([WRONG_LANGUAGE, SHIFTED, LOW_SCORE])
    return pa.table({"score": scores, "cause": names.take(pa.array(causes, mask=scores >= 0))})


def _softplus(log_odds: np.ndarray) -> np.ndarray:
    """The score of a kept pair. Softplus keeps the order, is never negative, and hardly changes a high score."""
    return np.asarray(np.logaddexp(0, log_odds))


def decide(
    scores: CalibratedScores, prior: Prior, score_pairings: PairingScorer | None
) -> tuple[pa.Table, list[BlockRows]]:
    """Return each pair's final `score` and `cause`, and the misaligned blocks. Offsets need `score_pairings`.

    A bad pair has a cause and a negative score: the log odds that it is good. A kept pair's score is their softplus.
    Low odds alone do not make a pair bad. It must also be suspect, or lie in a misaligned block.
    """
    shifted = np.zeros(len(scores.log_ratios), bool)
    if prior.note:
        return _table(_softplus(scores.log_odds(prior.log_odds)), shifted, shifted), []

    log_ratios = np.where(scores.wrong_language, 0, np.nan_to_num(scores.log_ratios))
    posteriors = block_posteriors(log_ratios, prior.share)
    blocks = find_blocks(posteriors.in_block > 0.5, log_ratios, score_pairings)
    in_block, may_be_bad = np.zeros(len(log_ratios)), scores.is_suspect.copy()
    for block in blocks:
        rows = slice(block.start, block.stop)
        in_block[rows] = 1 if block.offset else posteriors.in_block_by_neighbours[rows]
        shifted[rows] = block.offset is not None
        may_be_bad[rows] = True
    prior_bad = in_block * NOISE_RATE_IN_BLOCK + (1 - in_block) * posteriors.noise_rate_outside
    # A pair that the scorer cannot judge is kept, even inside a block.
    prior_bad = np.where(np.isnan(scores.log_ratios), prior_bad.clip(max=0.49), prior_bad)
    log_odds = scores.log_odds(np.log((1 - prior_bad) / prior_bad))
    final_scores = np.where(may_be_bad & (log_odds < 0), log_odds, _softplus(log_odds))
    return _table(final_scores, shifted, scores.wrong_language), blocks
