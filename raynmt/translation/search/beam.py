"""Batched beam search. Every rule looks at one sentence alone, so the result does not depend on the batch.

In shapes, `sentences` counts those that are still being searched, and `width` their live hypotheses: one at first,
and then the beam's size. The device finds each step's best continuations, and the host keeps the hypotheses.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raynmt.models.kernels.product import packing_weights
from raynmt.models.packing import to_device
from raynmt.models.ragged import Ragged
from raynmt.models.spec import longest_translation
from raynmt.translation.search.ensemble import Ensemble, NextTokens


@dataclass(frozen=True)
class OtherEnd:
    """A hypothesis ended with this `token`, and not with EOS."""

    token: int
    log_probability_with_eos: float
    """The whole hypothesis's, had it ended with EOS. That is what scoring gives, and what training teaches."""


@dataclass(frozen=True)
class FinishedHypothesis:
    """`score` is `log_probability / length ** length_penalty`. Both count the end token, which `tokens` lacks."""

    tokens: list[int]
    log_probability: float
    score: float
    other_end: OtherEnd | None = None


def length_limits(ensemble: Ensemble, sources: Sequence[Ragged]) -> list[int]:
    """The maximum number of tokens in each sentence's translation, by the first model's spec."""
    return [longest_translation(length, ensemble.models[0].spec) for length in sources[0].lengths.tolist()]


@packing_weights()
def beam_search(
    ensemble: Ensemble,
    sources: Sequence[Ragged],
    beam: int,
    length_penalty: float,
    banned: Sequence[int],
    limits: Sequence[int] | None = None,
) -> list[list[FinishedHypothesis]]:
    """For each sentence, at least `beam` hypotheses, best first. `sources` has the sentences for each model.

    A hypothesis finishes when its likeliest end token is among the `beam` best continuations. A sentence leaves the
    batch once `beam` hypotheses have finished and no live one scores better so far than the best of those.
    No hypothesis contains a `banned` id, an id that a model forbids, or the models' forced prefixes.
    `limits` has each translation's maximum number of tokens, and defaults to `length_limits`.
    """
    device = ensemble.device
    suppressed = to_device(np.array([*banned, *ensemble.forbidden_ids], np.int64), device)
    sentences = [_Sentence(limit, beam, length_penalty) for limit in limits or length_limits(ensemble, sources)]
    live = sentences
    histories = np.empty((len(live), 0), np.int64)  # [sentences x width, length]: the live hypotheses' tokens.
    totals = torch.zeros(len(live), 1, device=device)  # [sentences, width]: their log-probabilities.
    states = ensemble.encode(sources)
    hidden = ensemble.read_prefix(states)

    while True:
        totals, options = _best_options(ensemble.likeliest(hidden, suppressed, beam), totals, beam)
        _finish_hypotheses(live, histories, options, ensemble.eos_id)

        unfinished = _unfinished_sentences(live, histories.shape[1], options)
        if not unfinished:
            return [sentence.best_first() for sentence in sentences]
        kept, parents, tokens = None, options.parents[unfinished].ravel(), options.tokens[unfinished].ravel()
        if len(unfinished) < len(live):
            kept = to_device(np.array(unfinished), device)
            live, totals = [live[index] for index in unfinished], totals[kept]

        histories = np.column_stack([histories[parents], tokens])
        device_parents, device_tokens = to_device(np.stack([parents, tokens]), device)
        states = [state.select(kept, device_parents) for state in states]
        hidden = ensemble.read(device_tokens, states)


@dataclass(frozen=True)
class _Options:
    """How a step's hypotheses may go on. The continuations are [sentences, next width], best first."""

    totals: np.ndarray
    tokens: np.ndarray
    parents: np.ndarray
    """The hypothesis that each continues, as a row among sentences x width."""
    ending_totals: np.ndarray
    """[sentences, width]: each hypothesis's log-probability if it ended now."""
    end_ids: np.ndarray | None = None
    """[sentences x width]: the token with which it would. None, as is the next field, where EOS is the only end."""
    eos_totals: np.ndarray | None = None
    """[sentences x width]: its log-probability if it ended now with EOS."""

    def other_end(self, row: int, eos_id: int) -> OtherEnd | None:
        if self.end_ids is None or self.eos_totals is None or self.end_ids[row] == eos_id:
            return None
        return OtherEnd(int(self.end_ids[row]), float(self.eos_totals[row]))


class _Sentence:
    """One sentence's finished hypotheses, and its stopping criterion."""

    def __init__(self, max_length: int, beam: int, length_penalty: float) -> None:
        self.max_length, self._beam, self._length_penalty = max_length, beam, float(length_penalty)
        self._finished: list[FinishedHypothesis] = []
        self._best = (-math.inf, -math.inf, -math.inf)

    def _sort_key(self, log_probability: float, length: int) -> tuple[float, float, float]:
        """The score of a hypothesis of `length` tokens and EOS, and two numbers that break ties.

        Under an extreme penalty, scores round to zero or to minus infinity. Their logarithms still order them.
        """
        penalty, length = self._length_penalty, length + 1
        try:
            score = log_probability / length**penalty
        except OverflowError:
            score = -0.0
        except ZeroDivisionError:
            score = -math.inf
        scale = max(1.0, abs(penalty))  # So that the logarithm cannot overflow either.
        log_magnitude = math.log(max(sys.float_info.min, -log_probability)) / scale - penalty / scale * math.log(length)
        return score, -log_magnitude, log_probability

    def finish(self, tokens: list[int], log_probability: float, other_end: OtherEnd | None) -> None:
        key = self._sort_key(log_probability, len(tokens))
        self._finished.append(FinishedHypothesis(tokens, log_probability, key[0], other_end))
        self._best = max(self._best, key)

    def is_done(self, length: int, best_live_total: float) -> bool:
        """`best_live_total` is the log-probability of the best unfinished hypothesis, which has `length` tokens."""
        if length >= self.max_length:
            return True
        return len(self._finished) >= self._beam and self._sort_key(best_live_total, length) <= self._best

    def best_first(self) -> list[FinishedHypothesis]:
        return sorted(
            self._finished, key=lambda each: self._sort_key(each.log_probability, len(each.tokens)), reverse=True
        )


def _best_options(following: NextTokens, totals: Tensor, beam: int) -> tuple[Tensor, _Options]:
    """Each sentence's `beam` best continuations, which are among the tokens `following` each of its hypotheses.

    Returns the continuations' totals on the device, and the options on the host. One copy fetches them all.
    """
    (sentences, width), per_hypothesis = totals.shape, following.ids.shape[1]
    ending_totals = following.endings.view_as(totals) + totals
    other_ends = []
    if following.end_ids is not None and following.eos_endings is not None:
        other_ends = [each.cpu().numpy() for each in (following.end_ids, following.eos_endings + totals.flatten())]
    totals = following.log_probabilities.view(sentences, width, per_hypothesis) + totals[:, :, None]
    totals, picks = totals.flatten(1).topk(min(beam, width * per_hypothesis))

    parts = totals.double(), following.ids.view(sentences, -1).gather(1, picks), picks, ending_totals
    fetched = torch.cat(parts, dim=1).cpu().numpy()  # float64 holds them all exactly.
    host_totals, host_tokens, host_picks = np.split(fetched[:, :-width], 3, axis=1)
    parents = width * np.arange(sentences)[:, None] + host_picks.astype(np.int64) // per_hypothesis
    return totals, _Options(host_totals, host_tokens.astype(np.int64), parents, fetched[:, -width:], *other_ends)


def _finish_hypotheses(live: list[_Sentence], histories: np.ndarray, options: _Options, eos_id: int) -> None:
    """Finish each hypothesis whose end is among its sentence's best options, and all at their length limit."""
    length, endings = histories.shape[1], options.ending_totals
    if length == 0:
        return  # An empty translation is not allowed.
    threshold = np.sort(np.concatenate([options.totals, endings], axis=1))[:, -options.totals.shape[1]]
    at_limit = np.array([length >= sentence.max_length for sentence in live])
    rows = np.flatnonzero(((endings >= threshold[:, None]) | at_limit[:, None]) & np.isfinite(endings))
    ended = zip(rows.tolist(), histories[rows].tolist(), endings.ravel()[rows].tolist(), strict=True)
    for row, tokens, total in ended:
        live[row // endings.shape[1]].finish(tokens, total, options.other_end(row, eos_id))


def _unfinished_sentences(live: list[_Sentence], length: int, options: _Options) -> list[int]:
    """The indices in `live` of the sentences whose search continues."""
    best_totals = options.totals[:, 0].tolist()
    return active_rows([not each.is_done(length, total) for each, total in zip(live, best_totals, strict=True)])


def active_rows(is_active: Sequence[bool]) -> list[int]:
    """The rows that stay in the batch. The last ones fill the gaps, so that the others' caches need not move."""
    count = sum(is_active)
    last_ones = (index for index in range(count, len(is_active)) if is_active[index])
    return [index if is_active[index] else next(last_ones) for index in range(count)]
