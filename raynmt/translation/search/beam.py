"""Batched beam search. Every rule looks at one sentence alone, so the result does not depend on the batch.

In shapes, `sentences` counts those that are still being searched, and `width` their live hypotheses: one at first,
and then the beam's size.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from raynmt.models.ragged import Ragged
from raynmt.models.spec import longest_translation
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.top_k import top_k


@dataclass(frozen=True)
class FinishedHypothesis:
    """`score` is `log_probability / length ** length_penalty`, where the length includes EOS."""

    tokens: list[int]
    log_probability: float
    score: float


def length_limits(ensemble: Ensemble, sources: Sequence[Ragged]) -> list[int]:
    """The maximum number of tokens in each sentence's translation, by the first model's spec."""
    return [longest_translation(length, ensemble.models[0].spec) for length in sources[0].lengths.tolist()]


def beam_search(
    ensemble: Ensemble,
    sources: Sequence[Ragged],
    beam: int,
    length_penalty: float,
    banned: Sequence[int],
    limits: Sequence[int] | None = None,
) -> list[list[FinishedHypothesis]]:
    """For each sentence, at least `beam` hypotheses, best first. `sources` has the sentences for each model.

    A hypothesis finishes when EOS is among the `beam` best continuations. A sentence leaves the batch once `beam`
    hypotheses have finished and no live one scores better so far than the best of those.
    No hypothesis contains a `banned` id, an id that a model forbids, or the models' forced prefixes.
    `limits` has each translation's maximum number of tokens, and defaults to `length_limits`.
    """
    device = ensemble.device
    suppressed = torch.tensor([*banned, *ensemble.forbidden_ids], dtype=torch.long, device=device)
    sentences = [_Sentence(limit, beam, length_penalty) for limit in limits or length_limits(ensemble, sources)]
    live = sentences
    beams = _Beams.empty(len(live), device)
    states = ensemble.encode(sources)
    log_probabilities = ensemble.decode_prefix(states)

    while True:
        log_probabilities.index_fill_(1, suppressed, -math.inf)
        ending_totals = _split_off_endings(log_probabilities, beams, ensemble.eos_id)
        candidates = _best_continuations(log_probabilities, beams, beam)
        _finish_hypotheses(live, beams, ending_totals, candidates)

        unfinished = _unfinished_sentences(live, beams, candidates)
        if not unfinished:
            return [sentence.best_first() for sentence in sentences]
        kept = None
        if len(unfinished) < len(live):
            kept = torch.tensor(unfinished, device=device)
            live, candidates = [live[index] for index in unfinished], candidates.select(kept)

        beams = beams.extend(candidates)
        states = [state.select(kept, candidates.parents.flatten()) for state in states]
        log_probabilities = ensemble.decode_step(candidates.tokens.flatten(), states)


@dataclass(frozen=True)
class _Candidates:
    """The next step's live hypotheses, best first. Each tensor is [sentences, next width]."""

    totals: Tensor
    tokens: Tensor
    parents: Tensor
    """The hypothesis that each continues, as a row among sentences x width."""

    def select(self, sentences: Tensor) -> _Candidates:
        return _Candidates(self.totals[sentences], self.tokens[sentences], self.parents[sentences])


@dataclass(frozen=True)
class _Beams:
    """The live hypotheses: their `tokens` [sentences x width, length] and log-probabilities [sentences, width]."""

    tokens: Tensor
    totals: Tensor

    @staticmethod
    def empty(sentences: int, device: torch.device) -> _Beams:
        tokens = torch.empty(sentences, 0, dtype=torch.long, device=device)
        return _Beams(tokens, torch.zeros(sentences, 1, device=device))

    @property
    def width(self) -> int:
        return self.totals.shape[1]

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def extend(self, candidates: _Candidates) -> _Beams:
        earlier = self.tokens[candidates.parents.flatten()]
        return _Beams(torch.cat([earlier, candidates.tokens.reshape(-1, 1)], dim=1), candidates.totals)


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

    def finish(self, tokens: list[int], log_probability: float) -> None:
        key = self._sort_key(log_probability, len(tokens))
        self._finished.append(FinishedHypothesis(tokens, log_probability, score=key[0]))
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


def _split_off_endings(log_probabilities: Tensor, beams: _Beams, eos_id: int) -> Tensor:
    """[sentences, width]: each hypothesis's log-probability if it ended now.

    EOS is then masked in `log_probabilities` [sentences x width, vocabulary], which leaves the continuations.
    """
    ending_totals = log_probabilities[:, eos_id].view_as(beams.totals) + beams.totals
    log_probabilities[:, eos_id] = -math.inf
    if beams.length == 0:
        ending_totals.fill_(-math.inf)  # An empty translation is not allowed.
    return ending_totals


def _best_continuations(log_probabilities: Tensor, beams: _Beams, beam: int) -> _Candidates:
    """Each sentence's `beam` best continuations, from `log_probabilities` [sentences x width, vocabulary].

    They are among each hypothesis's own `beam` best, so only those are added to the totals.
    """
    sentences, per_hypothesis = len(beams.totals), min(beam, log_probabilities.shape[1])
    best, tokens = top_k(log_probabilities, per_hypothesis)
    totals = best.view(sentences, beams.width, per_hypothesis) + beams.totals[:, :, None]
    totals, picks = totals.flatten(1).topk(min(beam, beams.width * per_hypothesis))
    first_rows = beams.width * torch.arange(sentences, device=totals.device)[:, None]
    return _Candidates(totals, tokens.view(sentences, -1).gather(1, picks), first_rows + picks // per_hypothesis)


def _finish_hypotheses(live: list[_Sentence], beams: _Beams, ending_totals: Tensor, candidates: _Candidates) -> None:
    """Finish each hypothesis whose EOS is among its sentence's best options, and all at their length limit."""
    options = torch.cat([candidates.totals, ending_totals], dim=1)
    threshold = options.topk(candidates.totals.shape[1]).values[:, -1:]
    at_limit = torch.tensor([beams.length >= sentence.max_length for sentence in live], device=options.device)
    ends = ((ending_totals >= threshold) | at_limit[:, None]) & ending_totals.isfinite()
    rows = ends.flatten().nonzero()[:, 0]
    ended_tokens, ended_totals = beams.tokens[rows].tolist(), ending_totals.flatten()[rows].tolist()
    for row, tokens, total in zip(rows.tolist(), ended_tokens, ended_totals, strict=True):
        live[row // beams.width].finish(tokens, total)


def _unfinished_sentences(live: list[_Sentence], beams: _Beams, candidates: _Candidates) -> list[int]:
    """The indices in `live` of the sentences whose search continues."""
    best_totals = candidates.totals[:, 0].tolist()
    return active_rows([not each.is_done(beams.length, total) for each, total in zip(live, best_totals, strict=True)])


def active_rows(is_active: Sequence[bool]) -> list[int]:
    """The rows that stay in the batch. The last ones fill the gaps, so that the others' caches need not move."""
    count = sum(is_active)
    last_ones = (index for index in range(count, len(is_active)) if is_active[index])
    return [index if is_active[index] else next(last_ones) for index in range(count)]
