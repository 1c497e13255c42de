"""The learning rate's schedules."""

import math

from raynmt.config.schema import TrainConfig

_FALLING_SHARE = 0.7  # Of a run, under the `fitted` schedule.


def learning_rate(config: TrainConfig, step: int, done: float | None, epochs: float) -> float:
    """The rate for the step that follows `step` earlier ones, with the share `done` of the run behind it."""
    assert config.learning_rate != "auto", "resolving the config turns that into a number"
    warmup = max(1, config.warmup_steps)
    if config.schedule == "halving":  # Sutskever et al. 2014, section 3.4.
        epochs_past = epochs - config.halve_after_epochs
        factor = 0.5 ** (1 + epochs_past // config.halve_every_epochs) if epochs_past >= 0 else 1.0
    elif config.schedule == "inverse_sqrt" or done is None:  # Vaswani et al. 2017, equation 3.
        factor = math.sqrt(warmup / (step + 1))
    else:
        if config.max_steps:
            warmup = min(warmup, max(1, config.max_steps // 10))
        factor = (1 - done) / _FALLING_SHARE
    return config.learning_rate * min(1.0, (step + 1) / warmup, factor)
