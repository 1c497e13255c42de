"""Label-smoothed cross-entropy over a slice of the vocabulary, in chunks, with its gradient written directly.

Shards exchange one number a token, the log of their part of the softmax's denominator, and never logits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# Logits held at once: on a CPU they should stay in the cache, and on a GPU fill the device with work.
CHUNK_LOGITS = {"cpu": 2**22, "cuda": 2**27}
_FEWEST_TOKENS = 256


@dataclass(frozen=True)
class ShardedSoftmax:
    rows: range
    vocabulary: int
    smoothing: float
    compute: torch.dtype
    chunk_tokens: int
    stack_over_shards: Callable[[Tensor], Tensor]

    @staticmethod
    def chunk_for(device: torch.device, vocabulary: int, holders: int) -> int:
        """The chunk's tokens, the same on every shard."""
        return _FEWEST_TOKENS * max(1, CHUNK_LOGITS[device.type] * holders // vocabulary // _FEWEST_TOKENS)

    @torch.no_grad()
    def __call__(self, hidden: Tensor, weight: Tensor, labels: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """Return this shard's terms of `sum(scales * loss)` and of its gradient by `hidden`, and add to `weight.grad`.

        `hidden` is [tokens, width], `weight` [rows, width], `labels` and `scales` [tokens].
        The loss is `log Z - (1 - smoothing) z[label] - smoothing mean(z)`, for logits z.
        """
        assert weight.grad is not None
        low_weight = weight.to(self.compute)
        local = labels - self.rows.start
        on_label = ((local >= 0) & (local < len(self.rows))).to(weight.dtype) * (1 - self.smoothing)
        local = local.clamp(0, len(self.rows) - 1)[:, None]

        # The mean logit is linear in the weights, so smoothing needs no pass over the logits.
        mean_row = weight.sum(0) * (self.smoothing / self.vocabulary)
        scaled_sum = scales @ hidden
        loss = -scaled_sum @ mean_row
        gradient = torch.outer(scales, -mean_row)
        weight.grad.sub_(scaled_sum, alpha=self.smoothing / self.vocabulary)

        # Fresh memory for each chunk would cost more in page faults than the softmax does in arithmetic.
        room = low_weight.new_empty(min(len(hidden), self.chunk_tokens), len(self.rows))
        for start in range(0, len(hidden), self.chunk_tokens):
            chunk = slice(start, start + self.chunk_tokens)
            states, scale, label = hidden[chunk], scales[chunk], local[chunk]
            logits = torch.mm(states.to(self.compute), low_weight.T, out=room[: len(states)])
            label_logit, top = logits.gather(1, label)[:, 0], logits.amax(1)
            # In bfloat16 the kernel still sums in float32, and rounding its result loses less than the logits have.
            errors = torch.softmax(logits, 1, out=logits)
            own_log_z = top - errors.amax(1).to(weight.dtype).log()
            parts = self.stack_over_shards(own_log_z)
            log_z = parts.logsumexp(0)
            loss += scale @ (log_z / len(parts) - on_label[chunk] * label_logit)

            if len(parts) > 1:
                errors.mul_((own_log_z - log_z).exp()[:, None])
            errors.scatter_(1, label, (errors.gather(1, label) - on_label[chunk, None]).to(self.compute))
            gradient[chunk].addcmul_(errors @ low_weight, scale[:, None])
            weight.grad.add_(errors.T @ (states * scale[:, None]).to(self.compute))
        return loss, gradient
