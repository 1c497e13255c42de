"""At which steps a run validates. `train.validate_every=auto` leaves validation about a thirtieth of the time."""

import math

from raynmt.config.schema import Config
from raynmt.data.manifest import Manifest
from raynmt.training.outlook import Outlook

_TRAINING_PER_VALIDATION = 25  # The least ratio of their times. Rounding the interval up adds to it.
_SHORTEST_INTERVAL = 125  # The others are this times a power of two, so that a sweep's trials share steps.


def validation_cost(beam: int) -> float:
    """Validating one target token takes as long as training on about so many, on a CPU in bfloat16."""
    return 0.6 * (beam + 2)


def automatic_interval(config: Config, manifest: Manifest) -> int:
    """It follows from the work and not from the clock, so that every layout validates the same steps."""
    train, beam = config.train, config.decode.valid_beam or config.decode.beam
    batch_pairs = train.batch_sentences or train.batch_tokens * manifest.train_pairs / manifest.target_tokens
    valid_pairs = manifest.valid_pairs + sum(manifest.valid_sets.values())
    steps = _TRAINING_PER_VALIDATION * validation_cost(beam) * valid_pairs / batch_pairs
    return _SHORTEST_INTERVAL * 2 ** math.ceil(math.log2(max(1, steps / _SHORTEST_INTERVAL)))


class ValidationSchedule:
    """The validation after the last step is not part of it."""

    def __init__(self, config: Config, manifest: Manifest) -> None:
        self._config, every = config.train, config.train.validate_every
        self._interval = automatic_interval(config, manifest) if every == "auto" else every
        self._rested_at = 0.0

    def is_due(self, step: int, seconds: float, epochs: float) -> bool:
        config = self._config
        if self._interval is None or step % self._interval:
            return False
        if config.validate_every != "auto":
            return True
        total_steps = Outlook.of(config, step, seconds, epochs).total_steps
        if total_steps is not None and total_steps - step < self._interval:
            return False  # The last one is near.
        # Where only the clock ends a run, its steps are not fixed anyway. A GPU trains far quicker than it searches.
        is_timed = config.max_minutes is not None and not config.max_steps and not config.max_epochs
        return not is_timed or seconds >= self._rested_at

    def note(self, began: float, ended: float) -> None:
        """Tell it of a validation, by the run's clock."""
        self._rested_at = ended + _TRAINING_PER_VALIDATION * (ended - began)
