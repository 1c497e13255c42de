"""Dynamic loss scaling, which keeps small gradients from rounding to zero in float16 (Micikevicius et al. 2018)."""

from __future__ import annotations

from dataclasses import dataclass

_GROWTH_INTERVAL = 2000  # Steps. This and the first factor are those of torch's GradScaler.
_LOWEST, _HIGHEST = 2.0**-8, 2.0**32


@dataclass(frozen=True)
class LossScale:
    """The loss is multiplied by `factor` before the backward pass. A power of two changes no digit of a gradient.

    The scale depends only on all-reduced values, so every rank has the same one.
    """

    factor: float = 2.0**16
    steps_since_change: int = 0

    def lowered(self) -> LossScale | None:
        """The scale to try after an overflow. None if it is so low already that it cannot be the cause."""
        return LossScale(self.factor / 2) if self.factor > _LOWEST else None

    def after_finite_step(self) -> LossScale:
        if self.steps_since_change + 1 < _GROWTH_INTERVAL:
            return LossScale(self.factor, self.steps_since_change + 1)
        return LossScale(min(2 * self.factor, _HIGHEST))
