"""Steering a search with a few translated examples for each sentence, after SK-MT (Dai et al. 2023).

The model reads each example, and the decoder's last state before each target token becomes a *key* for that token. At
each step of the search, the keys nearest to the decoder's state vote for their tokens, and the votes are mixed into the
model's probabilities. It needs no training, and nothing of a model but `InferenceModel`.

Two things are added to that method. States are standardized before they are compared, since all of T5's point one way.
And a vote shrinks by the factor by which the model finds its token less likely here than in the example. So an example
can override what the model would get wrong in both sentences, such as a term, but not where the model sees that the
sentences differ, as in a name, a number or a negation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from raynmt.engine.batching import group_by_length
from raynmt.models.base import DecoderState
from raynmt.models.packing import decoder_input, decoder_labels, to_device
from raynmt.models.ragged import Ragged
from raynmt.translation.search.ensemble import Ensemble, NextTokens

# These were chosen on the validation set of `benchmarks/translation/memory.py`.
REACH = 0.4
"""The cosine distance of the nearest key at which the votes' weight has fallen to zero."""
CLOSE_REACH = 0.7
"""The same for a key of an example that `is_close`."""
TOLERANCE = 1.0
"""By how much a token's log-probability may be lower than in its example before its vote shrinks."""
_NEIGHBOURS, _TEMPERATURE = 4, 0.1
_HIGHEST_WEIGHT = 0.95  # Every token stays possible, so that a beam and an n-best list can be filled.

_PROBE_SHAPE = (32, 16)  # Sentences and tokens.
_READ_TOKENS = {"cpu": 1024, "cuda": 16384}  # In one pass over examples.
_CHUNK_LOGITS = 2**23


class Example(NamedTuple):
    """A sentence and its translation, in the form in which the model reads and writes text."""

    source: str
    target: str
    is_close: bool = False
    """Whether it is mostly the sentence that it steers."""


def _target_states(ensemble: Ensemble, sources: Sequence[Ragged], target: Ragged) -> list[Tensor]:
    """For each model, [tokens, width]: the state from which it predicts each target token, and each sentence's end."""
    states = []
    for model, state in zip(ensemble.models, ensemble.encode(sources), strict=True):
        _, is_predicted = decoder_labels(target, model.spec)
        hidden = model.decode(decoder_input(target, model.spec), state)
        states.append(hidden[to_device(np.flatnonzero(is_predicted), ensemble.device)])
    return states


@dataclass(frozen=True)
class StateScale:
    """The `mean` and the standard `deviation` [width] of the first model's decoder states."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def measure(cls, ensemble: Ensemble) -> StateScale:
        """Random tokens serve as well as text, and with them a translation depends on no other sentence or unit."""
        model, generator = ensemble.models[0], np.random.default_rng(0)
        source, target = (
            Ragged.of(generator.integers(size, size=_PROBE_SHAPE).tolist())
            for size in (model.spec.source_vocab, model.spec.target_vocab)
        )
        states = _target_states(Ensemble([model]), [source], target)[0].float()
        return cls(states.mean(0), states.std(0).clamp_(min=1e-6))

    def directions(self, states: Tensor) -> Tensor:
        """[tokens, width] -> the same shape in float32: standardized, and of unit length."""
        return normalize((states.float() - self.mean) / self.deviation)


@dataclass(frozen=True)
class Datastore:
    """Each sentence's `keys` [sentences, entries, width], and the `tokens` [sentences, entries] that they vote for.

    `log_probabilities` [sentences, entries] are those that the models gave the tokens in their examples. The padding
    has keys of zeros, which are too far from any state to vote. `reaches` [sentences, entries] are the keys'.
    """

    keys: Tensor
    tokens: Tensor
    log_probabilities: Tensor
    reaches: Tensor

    @classmethod
    def read(
        cls,
        ensemble: Ensemble,
        scale: StateScale,
        sources: Sequence[Ragged],
        targets: Ragged,
        examples_of: Sequence[Sequence[int]],
        are_close: Sequence[bool],
        unknown_id: int,
    ) -> Datastore:
        """`sources`, for each model, and `targets` are the examples. `examples_of` has each sentence's rows in them."""
        labels = targets.append(ensemble.eos_id)
        chunk_size = max(1, _CHUNK_LOGITS // ensemble.models[0].spec.target_vocab)
        entries: dict[int, tuple[Tensor, ...]] = {}
        lengths = np.maximum(sources[0].lengths, labels.lengths)
        for rows in group_by_length(lengths, _READ_TOKENS[ensemble.device.type], len(targets)):
            states = _target_states(ensemble, [ids.take(rows) for ids in sources], targets.take(rows))
            tokens = to_device(labels.take(rows).values.astype(np.int64), ensemble.device)
            chunks = zip(*(each.split(chunk_size) for each in (tokens, *states)), strict=True)
            scores = torch.cat([ensemble._next_token(hidden).gather(1, ids[:, None])[:, 0] for ids, *hidden in chunks])
            scores = scores.float().masked_fill(tokens == unknown_id, math.inf)  # So that `<unk>` gets no vote.
            parts = (
                each.split(labels.lengths[rows].tolist()) for each in (scale.directions(states[0]), tokens, scores)
            )
            entries |= zip(rows.tolist(), zip(*parts, strict=True), strict=True)

        def padded(field: int) -> Tensor:
            empty = entries[0][field][:0]
            per_sentence = [torch.cat([empty, *(entries[row][field] for row in rows)]) for rows in examples_of]
            return pad_sequence(per_sentence, batch_first=True)

        reaches = np.where(are_close, CLOSE_REACH, REACH).astype(np.float32)
        per_sentence = [
            torch.from_numpy(reaches[list(rows)].repeat(labels.lengths[list(rows)])) for rows in examples_of
        ]
        padded_reaches = pad_sequence(per_sentence, batch_first=True, padding_value=REACH).to(ensemble.device)
        return cls(padded(0), padded(1), padded(2), padded_reaches)

    @property
    def summary(self) -> Tensor:
        return self.keys[:, 0]

    def select(self, sentences: Tensor | None, beams: Tensor) -> Datastore:
        """As `DecoderState.select`. All beams of a sentence share its entries."""
        if sentences is None:
            return self
        return Datastore(*(each[sentences] for each in (self.keys, self.tokens, self.log_probabilities, self.reaches)))

    def neighbours(self, directions: Tensor) -> list[Tensor]:
        """[sentences x beams, width] -> the nearest keys' weights, tokens and log-probabilities, each [that, k]."""
        sentences, entries, width = self.keys.shape
        with torch.autocast(directions.device.type, enabled=False):
            similarities = directions.view(sentences, -1, width) @ self.keys.mT
        similarities, picks = similarities.topk(min(_NEIGHBOURS, entries))
        tokens, log_probabilities, reaches = (
            each.gather(1, picks.flatten(1)).view_as(picks)
            for each in (self.tokens, self.log_probabilities, self.reaches)
        )
        total = (1 - (1 - similarities) / reaches)[..., :1].clamp(0, _HIGHEST_WEIGHT)
        # A key that is too far has no weight, so that the batch's padding changes nothing.
        closeness = ((similarities - 1) / _TEMPERATURE).exp_() * (similarities > 0)
        weights = total * normalize(closeness, p=1, dim=2)
        return [each.flatten(0, 1) for each in (weights, tokens, log_probabilities)]


def mix(log_probabilities: Tensor, weights: Tensor, tokens: Tensor, in_examples: Tensor) -> Tensor:
    """Mix the votes of `Datastore.neighbours`, each [beams, k], into `log_probabilities` [beams, vocabulary]."""
    here = log_probabilities.gather(1, tokens)
    votes = weights * (here - in_examples + TOLERANCE).clamp_(max=0).exp_()
    model_share = torch.log1p(-votes.sum(1, keepdim=True))
    for_token = ((tokens[:, :, None] == tokens[:, None, :]) * votes[:, None, :]).sum(2)
    mixed = torch.logaddexp(here + model_share, for_token.log().to(here.dtype))
    return log_probabilities.add_(model_share).scatter_(1, tokens, mixed)


@dataclass(frozen=True)
class SteeredEnsemble(Ensemble):
    """An ensemble that searches one batch, whose examples are in `datastore`.

    A search passes lists of states and of hidden states on without looking into them. Here the datastore follows the
    models' states, and its votes follow their hidden states.
    """

    scale: StateScale
    datastore: Datastore

    def encode(self, sources: Sequence[Ragged]) -> list[DecoderState]:
        return [*super().encode(sources), self.datastore]

    def read_prefix(self, states: list[DecoderState]) -> list[Tensor]:
        return self._with_votes(super().read_prefix(states[:-1]), states)

    def read(self, tokens: Tensor, states: list[DecoderState]) -> list[Tensor]:
        return self._with_votes(super().read(tokens, states[:-1]), states)

    def _with_votes(self, hidden: list[Tensor], states: list[DecoderState]) -> list[Tensor]:
        return [*hidden, *cast(Datastore, states[-1]).neighbours(self.scale.directions(hidden[0]))]

    def _next_token(self, hidden: Sequence[Tensor]) -> Tensor:
        return mix(super()._next_token(hidden[: len(self.models)]), *hidden[len(self.models) :])

    def _likeliest(self, hidden: Sequence[Tensor], suppressed: Tensor, k: int) -> NextTokens:
        return self._select(self._next_token(hidden), suppressed, k, is_normalized=True)
