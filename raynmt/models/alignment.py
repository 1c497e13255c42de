"""A batch's word alignment on the host, for `guided_alignment`. Like a batch, it needs no torch."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from raynmt.models.ragged import Ragged


@dataclass(frozen=True)
class Alignment:
    """For each target token and each sentence's end, a few places in the source, and how much each weighs in the loss.

    The values of both are [tokens, links]. The place after a source's last token is its end.
    """

    places: Ragged
    weights: Ragged

    def take(self, rows: np.ndarray) -> Alignment:
        return Alignment(self.places.take(rows), self.weights.take(rows))

    def scaled(self, factors: np.ndarray) -> Alignment:
        """With each sentence's weights multiplied by its entry in `factors` [sentences]."""
        values = self.weights.values * np.repeat(factors, self.weights.lengths)[:, None]
        return replace(self, weights=replace(self.weights, values=values))
