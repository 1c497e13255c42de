"""One or more models that give one distribution over the next token: the mean of their probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raynmt.models.base import Memory, Model
from raynmt.models.layers import linear
from raynmt.models.packing import Packed, labels
from raynmt.ragged import Ragged

_CHUNK_LOGITS = 2**22


def _mean_probability(log_probabilities: list[Tensor]) -> Tensor:
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return torch.stack(log_probabilities).logsumexp(0).sub_(math.log(len(log_probabilities)))


def _log_probabilities(model: Model, hidden: Tensor) -> Tensor:
    return linear(hidden, model.output_weight).log_softmax(1, dtype=model.output_weight.dtype)


@dataclass(frozen=True)
class Ensemble:
    """The models share a target vocabulary. Each reads the source in its own vocabulary and direction."""

    models: Sequence[Model]

    @property
    def device(self) -> torch.device:
        return self.models[0].output_weight.device

    def encode(self, sources: Sequence[Ragged]) -> list[Memory]:
        pairs = zip(self.models, sources, strict=True)
        return [model.encode(Packed.source(ids, model.spec.reverse_source, self.device)) for model, ids in pairs]

    def decode_step(self, tokens: Tensor, memories: list[Memory]) -> Tensor:
        """[beams] -> log-probabilities [beams, vocabulary]."""
        pairs = zip(self.models, memories, strict=True)
        return _mean_probability(
            [_log_probabilities(model, model.decode_step(tokens, memory)) for model, memory in pairs]
        )

    def score(self, memories: list[Memory], target: Ragged) -> np.ndarray:
        """[sentences]: the log-probability of each whole target, its end included."""
        packed, wanted = Packed.target(target, self.device), labels(target, self.device)[:, None]
        size = max(64, _CHUNK_LOGITS // self.models[0].spec.target_vocab)
        per_model = []
        for model, memory in zip(self.models, memories, strict=True):
            chunks = zip(model.decode(packed, memory).split(size), wanted.split(size), strict=True)
            per_model.append(torch.cat([_log_probabilities(model, hidden).gather(1, ids) for hidden, ids in chunks]))
        per_token = _mean_probability(per_model)[:, 0].double().cpu().numpy()
        return packed.ids.sums(per_token[: len(packed.ids.values)])
