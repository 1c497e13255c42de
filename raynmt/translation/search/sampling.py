"""Ancestral sampling of translations, as Edunov et al. 2018 use it for back-translation.

Each sentence has its own random numbers, so its sample depends neither on the batch nor on the device.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raynmt.models.ragged import Ragged
from raynmt.translation.search.beam import FinishedHypothesis, OtherEnd, active_rows
from raynmt.translation.search.ensemble import Ensemble
from raynmt.translation.search.generator import Generator, SearchSettings
from raynmt.translation.translator import Translator


@dataclass(frozen=True)
class Sampling:
    """Log-probabilities are divided by `temperature`, and only the `top_k` likeliest tokens may be drawn."""

    temperature: float = 1.0
    top_k: int | None = None
    seed: tuple[int, ...] = (0,)


def _uniforms(source: Ragged, steps: int, seed: tuple[int, ...]) -> Tensor:
    """[sentences, steps] in [0, 1). A row depends only on the seed and on that sentence's tokens."""
    rows = []
    for tokens in np.split(source.values.astype("<i8"), source.starts[1:]):
        sentence_seed = int.from_bytes(hashlib.blake2b(tokens.tobytes(), digest_size=8).digest())
        rows.append(np.random.default_rng([*seed, sentence_seed]).random(steps))
    return torch.from_numpy(np.stack(rows))


def draw_tokens(log_probabilities: Tensor, uniforms: Tensor, sampling: Sampling) -> Tensor:
    """By the inverse of the cumulative distribution: [sentences, vocabulary] and [sentences] -> [sentences]."""
    top_k = min(sampling.top_k or log_probabilities.shape[1], log_probabilities.shape[1])
    logits, tokens = log_probabilities.topk(top_k) if sampling.top_k else (log_probabilities, None)
    # With the best logit at 0, no temperature can make all weights vanish.
    weights = logits.double().sub(logits.amax(1, keepdim=True)).div_(sampling.temperature).exp_()
    cumulative = weights.cumsum_(1)
    picks = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True).clamp_(max=top_k - 1)
    return (picks if tokens is None else tokens.gather(1, picks))[:, 0]


def sample(
    ensemble: Ensemble, sources: Sequence[Ragged], sampling: Sampling, banned: Sequence[int], lengths: Sequence[int]
) -> list[FinishedHypothesis]:
    """One sample for each sentence, without the `banned` ids, and of at most `lengths` tokens.

    Its `log_probability` is the model's own, without temperature, and its `score` the mean over its tokens.
    """
    device, eos_id, end_ids = ensemble.device, ensemble.eos_id, ensemble.end_ids
    suppressed = torch.tensor([*banned, *ensemble.forbidden_ids], dtype=torch.long, device=device)
    suppressed = suppressed[torch.isin(suppressed, end_ids, invert=True)]
    limits = torch.tensor(lengths, device=device)
    uniforms = _uniforms(sources[0], max(lengths) + 1, sampling.seed).to(device)
    generated = torch.full(uniforms.shape, eos_id, device=device)
    totals = torch.zeros(len(limits), dtype=torch.float64, device=device)
    eos_totals = torch.zeros_like(totals)  # Had each sample's latest token been EOS.
    live = torch.arange(len(limits), device=device)
    states = ensemble.encode(sources)
    log_probabilities = ensemble.decode_prefix(states)
    log_probabilities.index_fill_(1, end_ids, -math.inf)  # An empty translation is not allowed.

    for step in range(uniforms.shape[1]):
        log_probabilities.index_fill_(1, suppressed, -math.inf)
        tokens = draw_tokens(log_probabilities, uniforms[live, step], sampling)
        tokens[limits[live] == step] = eos_id
        generated[live, step] = tokens
        eos_totals[live] = totals[live] + log_probabilities[:, eos_id]
        totals[live] += log_probabilities.gather(1, tokens[:, None])[:, 0]
        active = torch.tensor(active_rows(torch.isin(tokens, end_ids, invert=True).tolist()), device=device)
        if not len(active):
            break
        kept = active if len(active) < len(live) else None
        live, states = live[active], [state.select(kept, active) for state in states]
        log_probabilities = ensemble.decode_step(tokens[active], states)

    counts, samples = torch.isin(generated, end_ids).byte().argmax(1), []
    for row, count, total, eos_total in zip(
        *(each.tolist() for each in (generated, counts, totals, eos_totals)), strict=True
    ):
        other_end = None if row[count] == eos_id else OtherEnd(row[count], eos_total)
        samples.append(FinishedHypothesis(row[:count], total, total / (count + 1), other_end))
    return samples


class _SamplingGenerator(Generator):
    sampling = Sampling()

    def decode(
        self, ensemble: Ensemble, batch: Sequence[Ragged], settings: SearchSettings
    ) -> list[list[FinishedHypothesis]]:
        drawn = sample(ensemble, batch, self.sampling, self.banned(settings), self.limits(batch, settings))
        return [[each] for each in drawn]


class Sampler(Translator):
    """A translator that samples in place of a beam search, with the same pre- and post-processing."""

    _generator_class = _SamplingGenerator
    _generator: _SamplingGenerator

    def use(self, sampling: Sampling) -> None:
        """These settings hold until the next call."""
        self._generator.sampling = sampling
