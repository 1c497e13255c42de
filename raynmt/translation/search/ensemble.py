"""One or more models that give one distribution over the next token: the mean of their probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raynmt.models.base import DecoderState, InferenceModel
from raynmt.models.kernels import next_token
from raynmt.models.packing import decoder_input, decoder_labels, encoder_input, pad_tail, to_device
from raynmt.models.ragged import Ragged
from raynmt.translation.search.top_k import top_k

_CHUNK_LOGITS = 2**22
_MIN_CHUNK_TOKENS = 64
_CPU_CHUNK_BEAMS = 512  # Enough for an efficient product. More would only push the logits out of the cache.


def _log_mean_exp(log_probabilities: list[Tensor]) -> Tensor:
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return torch.stack(log_probabilities).logsumexp(0).sub_(math.log(len(log_probabilities)))


def _logits(model: InferenceModel, hidden: Tensor) -> Tensor:
    return model.logits(hidden).to(model.dtype)


def _log_softmax_(logits: Tensor) -> Tensor:
    return next_token.log_softmax_(logits) if next_token.supports(logits) else torch.log_softmax(logits, 1, out=logits)


def _log_probabilities(model: InferenceModel, hidden: Tensor) -> Tensor:
    """[tokens, width] -> [tokens, vocabulary]."""
    return _log_softmax_(_logits(model, hidden))


class NextTokens(NamedTuple):
    """Each beam's likeliest tokens `ids` [beams, k] that are no end, in no order, and their `log_probabilities`."""

    log_probabilities: Tensor
    ids: Tensor
    endings: Tensor
    """[beams]: the log-probability of the likeliest end token."""
    end_ids: Tensor | None = None
    """[beams]: that token. It is None, as is the next field, where EOS is the only end."""
    eos_endings: Tensor | None = None
    """[beams]: the log-probability of EOS."""


@dataclass(frozen=True)
class Ensemble:
    """The models share a target vocabulary. Each has its own source vocabulary, direction and prefixes.

    `states` always has one entry for each model.
    """

    models: Sequence[InferenceModel]

    @property
    def device(self) -> torch.device:
        return self.models[0].device

    @property
    def eos_id(self) -> int:
        return self.models[0].spec.tokens.eos

    @cached_property
    def end_ids(self) -> Tensor:
        """[ends]: EOS, and then the other tokens that end a translation for any of the models."""
        ends = {token for model in self.models for token in (model.spec.tokens.eos, *model.spec.tokens.other_ends)}
        return to_device(np.array([self.eos_id, *sorted(ends - {self.eos_id})], np.int64), self.device)

    def likeliest_ends(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Of logits or log-probabilities [beams, vocabulary], each beam's highest at an end token, and that token."""
        best, picks = scores[:, self.end_ids].max(1)
        return best, self.end_ids[picks]

    @property
    def forbidden_ids(self) -> list[int]:
        """Ids that any of the models must never generate."""
        return sorted({token for model in self.models for token in model.spec.tokens.forbidden})

    @torch.no_grad()
    def encode(self, sources: Sequence[Ragged]) -> list[DecoderState]:
        """`sources` has the sentences in each model's vocabulary."""
        return [model.encode(encoder_input(ids, model.spec)) for model, ids in zip(self.models, sources, strict=True)]

    @torch.no_grad()
    def read_prefix(self, states: list[DecoderState]) -> list[Tensor]:
        """Read each model's start token and forced prefix. Returns each model's hidden states [sentences, width]."""
        per_model = []
        for model, state in zip(self.models, states, strict=True):
            for token in model.spec.tokens.decoder_prefix:
                hidden = model.decode_step(torch.full((len(state.summary),), token, device=self.device), state)
            per_model.append(hidden)
        return per_model

    @torch.no_grad()
    def read(self, tokens: Tensor, states: list[DecoderState]) -> list[Tensor]:
        """Read one more token on each beam: [beams] -> each model's hidden states [beams, width]."""
        return [model.decode_step(tokens, state) for model, state in zip(self.models, states, strict=True)]

    @torch.no_grad()
    def _next_token(self, hidden: Sequence[Tensor]) -> Tensor:
        return _log_mean_exp([_log_probabilities(*each) for each in zip(self.models, hidden, strict=True)])

    def decode_prefix(self, states: list[DecoderState]) -> Tensor:
        """`read_prefix`, which gives the log-probabilities of the first token [sentences, vocabulary]."""
        return self._next_token(self.read_prefix(states))

    def decode_step(self, tokens: Tensor, states: list[DecoderState]) -> Tensor:
        """`read`, which gives the log-probabilities of the next token [beams, vocabulary]."""
        return self._next_token(self.read(tokens, states))

    @torch.no_grad()
    def likeliest(self, hidden: list[Tensor], suppressed: Tensor, k: int) -> NextTokens:
        """The `k` likeliest next tokens of each beam, or all if there are fewer. None of them is `suppressed`."""
        k, chunks = min(k, self.models[0].spec.target_vocab), len(hidden[0]) // _CPU_CHUNK_BEAMS
        if chunks < 2 or not hidden[0].is_cpu:
            return self._likeliest(hidden, suppressed, k)
        by_chunk = zip(*(each.chunk(chunks) for each in hidden), strict=True)
        found = [self._likeliest(chunk, suppressed, k) for chunk in by_chunk]
        return NextTokens(*(torch.cat(parts) for parts in zip(*found, strict=True) if parts[0] is not None))

    def _likeliest(self, hidden: Sequence[Tensor], suppressed: Tensor, k: int) -> NextTokens:
        if len(self.models) > 1:
            return self._select(self._next_token(hidden), suppressed, k, is_normalized=True)
        return self._select(_logits(self.models[0], hidden[0]), suppressed, k, is_normalized=False)

    def _select(self, scores: Tensor, suppressed: Tensor, k: int, is_normalized: bool) -> NextTokens:
        """`scores` [beams, vocabulary] are log-probabilities or logits, and are overwritten."""
        if len(self.end_ids) == 1:
            return self._select_with_eos(scores, suppressed, k, is_normalized)
        best, end_ids = self.likeliest_ends(scores)
        lead = best - scores[:, self.eos_id]  # The softmax does not change a difference.
        found = self._select_with_eos(scores, torch.cat([suppressed, self.end_ids[1:]]), k, is_normalized)
        return NextTokens(found.log_probabilities, found.ids, found.endings + lead, end_ids, found.endings)

    def _select_with_eos(self, scores: Tensor, suppressed: Tensor, k: int, is_normalized: bool) -> NextTokens:
        if not is_normalized and k <= next_token.MOST_KEPT and next_token.supports(scores):
            return NextTokens(*next_token.likeliest(scores, suppressed, self.eos_id, k))
        log_probabilities = scores if is_normalized else _log_softmax_(scores)
        log_probabilities.index_fill_(1, suppressed, -math.inf)
        endings = log_probabilities[:, self.eos_id].clone()
        log_probabilities[:, self.eos_id].fill_(-math.inf)
        return NextTokens(*top_k(log_probabilities, k), endings)

    @torch.no_grad()
    def score(self, states: list[DecoderState], target: Ragged) -> np.ndarray:
        """[sentences]: the log-probability of each whole target, its end included."""
        return target.append(self.eos_id).sums(self.score_tokens(states, target))

    @torch.no_grad()
    def score_tokens(self, states: list[DecoderState], target: Ragged) -> np.ndarray:
        """[tokens]: the log-probability of each target token, and of each sentence's end."""
        pairs = zip(self.models, states, strict=True)
        return (
            _log_mean_exp([self._score_tokens(model, state, target) for model, state in pairs]).double().cpu().numpy()
        )

    def _score_tokens(self, model: InferenceModel, state: DecoderState, target: Ragged) -> Tensor:
        """[tokens]: one model's log-probability of each target token, and of each sentence's end."""
        hidden = model.decode(decoder_input(target, model.spec), state)
        label_ids, is_predicted = decoder_labels(target, model.spec)
        labels = to_device(pad_tail(label_ids.values, len(hidden)), self.device)[:, None]
        size = max(_MIN_CHUNK_TOKENS, _CHUNK_LOGITS // model.spec.target_vocab)
        chunks = zip(hidden.split(size), labels.split(size), strict=True)
        scores = torch.cat([_log_probabilities(model, chunk).gather(1, ids)[:, 0] for chunk, ids in chunks])
        return scores[to_device(np.flatnonzero(is_predicted), self.device)]
