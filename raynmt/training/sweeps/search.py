"""Choosing a search's next trial with Optuna. The trials' records are its only state."""

import itertools
from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from raynmt.config.inactive import effective_settings
from raynmt.config.schema import Config, Range
from raynmt.errors import InputError
from raynmt.storage.records import JsonObject
from raynmt.training.records import validation_score
from raynmt.training.sweeps.trials import Trial, apply_overrides, search_space

_STARTUP_TRIALS = 5  # Random trials, before the tree-structured Parzen estimator (TPE) takes over.
_TPE_DRAWS, _RANDOM_DRAWS = 8, 500  # The space is exhausted if all these draws repeat earlier trials.


def _distribution(values: Sequence[object] | Range) -> BaseDistribution:
    """A list is searched by index, since Optuna takes only scalars for choices."""
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _draw_points(config: Config, trials: Sequence[Trial]) -> Iterator[dict[str, int | float]]:
    """TPE's choices first. It tends to repeat a good point, so random ones follow."""
    distributions = {key: _distribution(values) for key, values in search_space(config).items()}
    seed = (config.train.seed + len(trials)) % 2**32
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
    )
    for trial in trials:
        if trial.point and trial.has_result:
            score = validation_score(trial.result, config.train.best_by)
            study.add_trial(optuna.trial.create_trial(params=trial.point, distributions=distributions, value=score))
    for _ in range(_TPE_DRAWS):
        yield study.ask(distributions).params
    study.sampler = optuna.samplers.RandomSampler(seed)
    for _ in range(_RANDOM_DRAWS):
        yield study.ask(distributions).params


def _settings(config: Config, overrides: JsonObject) -> JsonObject:
    try:
        return effective_settings(apply_overrides(config, overrides))
    except InputError:
        return overrides


def next_trial(config: Config, trials: Sequence[Trial]) -> Trial | None:
    """A trial that repeats none of `trials`, or None if the space has no other point."""
    space, taken = search_space(config), {trial.name for trial in trials}
    name = next(name for number in itertools.count(1) if (name := f"trial-{number:03}") not in taken)
    tried = [_settings(config, trial.overrides) for trial in trials]
    for point in _draw_points(config, trials):
        overrides = {
            key: point[key] if isinstance(values, Range) else values[int(point[key])] for key, values in space.items()
        }
        if _settings(config, overrides) not in tried:
            return Trial(name, name, overrides, point)
    return None
