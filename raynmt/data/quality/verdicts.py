"""The verdict on each pair of one part, from its own evidence and its neighbours'."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raynmt.data.quality.blocks import LogRatios, RowRange, find_runs
from raynmt.data.quality.evidence import Evidence, Prior
from raynmt.data.quality.neighbours import BAD_IN_BLOCK, find_neighbourhood
from raynmt.data.quality.records import LOW_SCORE, SHIFTED, WRONG_LANGUAGE


@dataclass(frozen=True)
class Verdicts:
    """`table` has the columns `score` and `cause`. A pair has a cause exactly if its score is negative."""

    table: pa.Table
    runs: list[RowRange]


def _table(scores: np.ndarray, shifted: np.ndarray, wrong_language: np.ndarray) -> pa.Table:
    scores = scores.astype(np.float32)
    causes = np.select([wrong_language, shifted], [0, 1], 2)
    names = pa.array([WRONG_LANGUAGE, SHIFTED, LOW_SCORE])
    return pa.table({"score": scores, "cause": names.take(pa.array(causes, mask=scores >= 0))})


def _as_kept(log_odds: np.ndarray) -> np.ndarray:
    """Softplus keeps the order, leaves no score negative, and hardly changes a high one."""
    return np.asarray(np.logaddexp(0, log_odds))


def judge(evidence: Evidence, prior: Prior, weigh: LogRatios | None) -> Verdicts:
    """A bad pair's score is the log odds that it is good, and a kept pair's is their softplus.

    Low odds alone do not make a pair bad: it must also be suspect, or lie in a misaligned block. Without `weigh`, no
    offsets are looked for.
    """
    shifted = np.zeros(len(evidence.log_ratios), bool)
    if prior.note:
        return Verdicts(_table(_as_kept(evidence.log_odds(prior.log_odds)), shifted, shifted), [])

    log_ratios = np.where(evidence.wrong_language, 0, np.nan_to_num(evidence.log_ratios))
    near = find_neighbourhood(log_ratios, prior.share)
    runs = find_runs(near.in_block > 0.5, log_ratios, weigh)
    in_block, has_evidence = np.zeros(len(log_ratios)), evidence.is_suspect.copy()
    for run in runs:
        in_block[run.start : run.stop] = 1 if run.offset else near.in_block_by_others[run.start : run.stop]
        shifted[run.start : run.stop] = run.offset is not None
        has_evidence[run.start : run.stop] = True
    bad = in_block * BAD_IN_BLOCK + (1 - in_block) * near.scattered_share
    bad = np.where(np.isnan(evidence.log_ratios), bad.clip(max=0.49), bad)  # A pair that cannot be judged is kept.
    log_odds = evidence.log_odds(np.log((1 - bad) / bad))
    scores = np.where(has_evidence & (log_odds < 0), log_odds, _as_kept(log_odds))
    return Verdicts(_table(scores, shifted, evidence.wrong_language), runs)
