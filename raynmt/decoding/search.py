"""Batched beam search. Every rule looks at one sentence alone, so neighbours in a batch change nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from raynmt.decoding.ensemble import Ensemble
from raynmt.ragged import BOS, EOS, Ragged


@dataclass(frozen=True)
class Finished:
    """`score` is `log_probability` over the length, with the sentence's end, to the power of the length penalty."""

    tokens: list[int]
    log_probability: float
    score: float


def longest_translation(source_tokens: int) -> int:
    return 2 * source_tokens + 12


def beam_search(
    ensemble: Ensemble, sources: Sequence[Ragged], beam: int, length_penalty: float, banned: Sequence[int]
) -> list[list[Finished]]:
    """For each sentence, at least `beam` hypotheses, best first. `sources` has the sentences for each model.

    A hypothesis ends when the end of the sentence is among the `beam` best continuations. A sentence leaves the batch
    once `beam` have ended and no live one scores better so far than the best of those.
    """
    device, memories = ensemble.device, ensemble.encode(sources)
    limits = [longest_translation(length) for length in sources[0].lengths.tolist()]
    finished: list[list[Finished]] = [[] for _ in limits]
    live = list(range(len(limits)))
    history = torch.full((len(live), 1), BOS, device=device)  # [live x width, length]
    totals = torch.zeros(len(live), 1, device=device)  # [live, width], and the width is 1 at first.
    never = torch.tensor(banned, device=device)

    while live:
        length, width = history.shape[1], totals.shape[1]
        steps = ensemble.decode_step(history[:, -1], memories).index_fill_(1, never, -math.inf)
        ended = steps[:, EOS].view(len(live), width) + totals
        if length == 1:
            ended.fill_(-math.inf)  # Text never translates to nothing.
        steps[:, EOS] = -math.inf
        best, words = steps.topk(min(beam, steps.shape[1]), sorted=False)
        totals, picks = (
            (best.view(len(live), width, -1) + totals[:, :, None]).flatten(1).topk(min(beam, width * best.shape[1]))
        )

        # An ending counts if fewer than `beam` candidates, live or ending, beat it.
        bar = torch.cat([totals, ended], dim=1).topk(totals.shape[1]).values[:, -1:]
        at_limit = torch.tensor([length > limits[sentence] for sentence in live], device=device)
        ending = (((ended >= bar) | at_limit[:, None]) & ended.isfinite()).flatten().nonzero()[:, 0]
        divisor = length**length_penalty
        rows = zip(ending.tolist(), history[ending, 1:].tolist(), ended.flatten()[ending].tolist(), strict=True)
        for row, tokens, total in rows:
            finished[live[row // width]].append(Finished(tokens, total, total / divisor))

        going_on = [
            place
            for place, (sentence, leader) in enumerate(zip(live, totals[:, 0].tolist(), strict=True))
            if length <= limits[sentence]
            and (len(finished[sentence]) < beam or leader / divisor > max(each.score for each in finished[sentence]))
        ]
        words = words.view(len(live), -1).gather(1, picks)
        parents = picks // best.shape[1] + width * torch.arange(len(live), device=device)[:, None]
        kept = None
        if len(going_on) < len(live):
            kept = torch.tensor(going_on, dtype=torch.long, device=device)
            live, totals, words, parents = [live[place] for place in going_on], totals[kept], words[kept], parents[kept]
        history = torch.cat([history[parents.flatten()], words.view(-1, 1)], dim=1)
        memories = [memory.select(kept, parents.flatten()) for memory in memories]
    return [sorted(hypotheses, key=lambda each: -each.score) for hypotheses in finished]
