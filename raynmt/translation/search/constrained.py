"""Lexically constrained beam search, by dynamic beam allocation (Post and Vilar 2018; Hu et al. 2019, section 3).

Hypotheses are grouped into banks by how much of their constraints they have met, and the beam takes from each bank in
turn. So a hypothesis that has paid for an unlikely term is not crowded out by those that have postponed it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from raynmt.models.ragged import Ragged
from raynmt.translation.search.beam import FinishedHypothesis, OtherEnd, length_limits
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.top_k import top_k

Constraint = Sequence[tuple[int, ...]]
"""The alternative token sequences for a term, one of which a translation must contain."""


@dataclass(frozen=True)
class _Partial:
    """`unmet` are the constraints that `tokens` lack. `parent` is the row of the hypothesis that this one continues."""

    tokens: tuple[int, ...]
    total: float
    unmet: tuple[Constraint, ...]
    parent: int = 0
    bank: float = 0.0

    def advancing_tokens(self) -> dict[int, tuple[int, float]]:
        """Each token that starts or continues a constraint -> that constraint, and the fraction then met."""
        found: dict[int, tuple[int, float]] = {}
        for index, constraint in enumerate(self.unmet):
            for spelling in constraint:
                for done in range(min(len(spelling), len(self.tokens) + 1)):
                    progress, token = (done + 1) / len(spelling), spelling[done]
                    if (
                        self.tokens[len(self.tokens) - done :] == spelling[:done]
                        and progress > found.get(token, (0, 0))[1]
                    ):
                        found[token] = index, progress
        return found

    def extend(self, token: int, log_probability: float, row: int, advance: tuple[int, float] | None) -> _Partial:
        index, progress = advance or (0, 0.0)
        unmet = self.unmet[:index] + self.unmet[index + 1 :] if progress == 1 else self.unmet
        return _Partial((*self.tokens, token), self.total + log_probability, unmet, row, progress - len(self.unmet))


def _allocate(candidates: list[_Partial], beam: int) -> list[_Partial]:
    """The best of each bank, then the second best of each, and so on, with the fullest banks first."""
    seen: Counter[float] = Counter()
    ranked = []
    for candidate in sorted(candidates, key=lambda each: -each.total):
        ranked.append(((seen[candidate.bank], -candidate.bank), candidate))
        seen[candidate.bank] += 1
    chosen = [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])[:beam]]
    # The decoder needs the same number of rows for every sentence.
    return chosen + [_Partial(chosen[0].tokens, -math.inf, (), chosen[0].parent)] * (beam - len(chosen))


def _score(total: float, tokens: int, length_penalty: float) -> float:
    return total * math.exp(max(-700.0, min(700.0, -length_penalty * math.log(tokens + 1))))


def constrained_search(
    ensemble: Ensemble,
    sources: Sequence[Ragged],
    constraints: Sequence[Sequence[Constraint]],
    beam: int,
    length_penalty: float,
    banned: Sequence[int],
) -> list[list[FinishedHypothesis]]:
    """For each sentence, the hypotheses that meet its `constraints` within the length limit, best first, if any."""
    device = ensemble.device
    suppressed = torch.tensor([*banned, *ensemble.forbidden_ids], dtype=torch.long, device=device)
    suppressed = torch.cat([suppressed, ensemble.end_ids])
    limits = [
        limit + sum(len(constraint[0]) for constraint in listed)
        for limit, listed in zip(length_limits(ensemble, sources), constraints, strict=True)
    ]
    finished: list[list[FinishedHypothesis]] = [[] for _ in constraints]
    live = {sentence: [_Partial((), 0.0, tuple(listed))] for sentence, listed in enumerate(constraints)}
    states = ensemble.encode(sources)
    log_probabilities = ensemble.decode_prefix(states)  # [sentences x width, vocabulary]

    while True:
        endings, end_ids = (each.tolist() for each in ensemble.likeliest_ends(log_probabilities))
        eos_endings = log_probabilities[:, ensemble.eos_id].tolist()
        log_probabilities.index_fill_(1, suppressed, -math.inf)
        partials = [partial for listed in live.values() for partial in listed]
        advancing = [partial.advancing_tokens() for partial in partials]
        options = _options(log_probabilities, advancing, beam)

        still_live, kept, width = {}, [], len(partials) // len(live)
        for position, sentence in enumerate(live):
            candidates = []
            for row in range(position * width, (position + 1) * width):
                partial = partials[row]
                if not partial.unmet and partial.tokens and math.isfinite(total := partial.total + endings[row]):
                    score = _score(total, len(partial.tokens), length_penalty)
                    is_eos = end_ids[row] == ensemble.eos_id
                    other_end = None if is_eos else OtherEnd(end_ids[row], partial.total + eos_endings[row])
                    finished[sentence].append(FinishedHypothesis(list(partial.tokens), total, score, other_end))
                candidates += [
                    partial.extend(*option, row, advancing[row].get(option[0])) for option in options[row].items()
                ]
            chosen = _allocate(candidates, beam)
            length = len(chosen[0].tokens)
            best_live = _score(max(each.total for each in chosen), length, length_penalty)
            if length <= limits[sentence] and all(best_live > each.score for each in finished[sentence]):
                still_live[sentence] = chosen
                kept.append(position)
        if not still_live:
            return [sorted(listed, key=lambda each: -each.score) for listed in finished]

        sentences = None if len(still_live) == len(live) else torch.tensor(kept, device=device)
        live = still_live
        steps = torch.tensor([(each.parent, each.tokens[-1]) for listed in live.values() for each in listed])
        parents, tokens = steps.to(device).T.contiguous()
        states = [state.select(sentences, parents) for state in states]
        log_probabilities = ensemble.decode_step(tokens, states)


def _options(
    log_probabilities: torch.Tensor, advancing: Sequence[dict[int, tuple[int, float]]], beam: int
) -> list[dict[int, float]]:
    """For each hypothesis, the log-probabilities of its likeliest tokens, and of those that advance a constraint."""
    best, tokens = top_k(log_probabilities, min(beam, log_probabilities.shape[1]))
    options = [dict(zip(*pair, strict=True)) for pair in zip(tokens.tolist(), best.tolist(), strict=True)]
    wanted = [(row, token) for row, listed in enumerate(advancing) for token in listed]
    values = log_probabilities[[row for row, _ in wanted], [token for _, token in wanted]].tolist()
    for (row, token), value in zip(wanted, values, strict=True):
        options[row][token] = value
    return options
