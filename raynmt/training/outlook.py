"""How much of a run is done and how much is left, by the nearest of its limits."""

from dataclasses import dataclass

from raynmt.config.schema import TrainConfig


def share_done(config: TrainConfig, steps: int, seconds: float, epochs: float) -> float | None:
    """None if the run has no limit."""
    used_and_limits = [(steps, config.max_steps), (seconds / 60, config.max_minutes), (epochs, config.max_epochs)]
    return max((used / limit for used, limit in used_and_limits if limit), default=None)


@dataclass(frozen=True)
class Outlook:
    """The run's length at its pace so far. `total_steps` is an estimate unless `train.max_steps` will end the run."""

    total_steps: int | None = None
    is_estimate: bool = False
    seconds_left: float | None = None

    @classmethod
    def of(cls, config: TrainConfig, steps: int, seconds: float, epochs: float) -> "Outlook":
        done = share_done(config, steps, seconds, epochs)
        if not done or not steps:
            return cls(config.max_steps)
        total = max(steps, round(steps / done))
        return cls(total, total != config.max_steps, seconds * max(0.0, 1 - done) / done)
