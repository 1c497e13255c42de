"""Checks, before any trial, that what a sweep varies has an effect, so that no two of its arms are the same."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

from raynmt.config.corpus_keys import SCORING_KEYS
from raynmt.config.inactive import effective_settings, inactive_keys
from raynmt.config.schema import Config, Range
from raynmt.data.corpus import PreparedCorpus
from raynmt.errors import InputError, shell_override
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.training.resolution import resolve
from raynmt.training.sweeps.trials import Space, apply_overrides, config_key, named_arms, search_space

_MAX_CORNERS = 128


def run_settings(base: Config, overrides: Mapping[str, object]) -> JsonObject:
    """The settings that distinguish this run from the others. A prepared corpus counts by its content, not its path."""
    config = resolve(apply_overrides(base, overrides))
    settings = effective_settings(config)
    if config.data.prepared:
        identity = PreparedCorpus.open(Location.of(config.data.prepared)).identity
        settings["data.prepared"] = [identity, config.quality.scorer, *config.quality.models]
    return settings


def _ignored(base: Config, overrides: Mapping[str, object]) -> dict[str, str]:
    """The overrides that the run ignores, each with the reason."""
    reasons = inactive_keys(apply_overrides(base, overrides))
    return {key: reasons[config_key(key)] for key in overrides if config_key(key) in reasons}


def _explain(ignored: Mapping[str, str]) -> str:
    return "".join(f" {key} has no effect, since {reason}." for key, reason in ignored.items())


def _check_keys(base: Config, overrides: Mapping[str, object], where: str) -> None:
    """Refuse the keys that belong to the sweep, to a prepared corpus or to a model that is fine-tuned."""
    config, ignored = apply_overrides(base, overrides), _ignored(base, overrides)
    for key in overrides:
        section = key.partition(".")[0]
        if section == "sweep" or key == "train.auto":
            raise InputError(f"{where} sets {key}, which holds for the whole sweep. Set it outside {where}.")
        if key in ignored and config.data.prepared and (section in ("data", "vocab") or key in SCORING_KEYS):
            raise InputError(
                f"{where}:{_explain({key: ignored[key]})} Give the sweep data.train in place of data.prepared, "
                "or prepare a corpus for each value and vary data.prepared."
            )
        if key in ignored and config.train.init_from and section in ("model", "vocab"):
            raise InputError(f"{where}:{_explain({key: ignored[key]})} Remove it, or vary train.init_from.")


def _check_arms(base: Config) -> None:
    arms, settings = named_arms(base), {}
    for name, overrides in arms.items():
        if "train.seed" in overrides:
            example = shell_override("sweep.seeds", [1, 2, 3])
            raise InputError(f"sweep.arms.{name} sets train.seed, but all arms run with the same seeds. Use {example}.")
        _check_keys(base, overrides, f"sweep.arms.{name}")
        settings[name] = run_settings(base, overrides)
    for first, second in itertools.combinations(arms, 2):
        if settings[first] == settings[second]:
            causes = _explain(_ignored(base, arms[first]) | _ignored(base, arms[second]))
            raise InputError(f"The arms {first} and {second} would be the same run.{causes} Change or remove one.")
    for name, overrides in arms.items():
        if ignored := _ignored(base, overrides):
            raise InputError(f"sweep.arms.{name}:{_explain(ignored)} Leave it out of that arm.")


def _extremes(values: Sequence[object] | Range) -> Sequence[object]:
    return list(dict.fromkeys([values.low, values.high])) if isinstance(values, Range) else values


def _corners(space: Space) -> list[JsonObject]:
    """Combinations of the choices and of the ranges' ends: all of them, or a sample if there are many."""
    axes = [_extremes(values) for values in space.values()]
    points = list(itertools.islice(itertools.product(*axes), _MAX_CORNERS + 1))
    if len(points) > _MAX_CORNERS:
        rng = random.Random(0)
        points = [tuple(rng.choice(axis) for axis in axes) for _ in range(_MAX_CORNERS)]
    return [dict(zip(space, point, strict=True)) for point in points]


def _valid(base: Config, points: Sequence[JsonObject]) -> Iterator[JsonObject]:
    """The points that make a valid config. The others would be failed trials."""
    for point in points:
        try:
            apply_overrides(base, point)
        except InputError:
            continue
        yield point


def _can_differ(base: Config, corners: Sequence[JsonObject], key: str, first: object, second: object) -> bool:
    """Whether the two values of `key` give different runs, or a failed one, anywhere in the space."""
    try:
        return any(
            run_settings(base, corner | {key: first}) != run_settings(base, corner | {key: second})
            for corner in corners
        )
    except InputError:
        return True


def _check_space(base: Config, space: Space) -> None:
    every_corner = _corners(space)
    corners = list(_valid(base, every_corner))
    if not corners:
        apply_overrides(base, every_corner[0])  # This raises, and says what is wrong.
    for corner in corners:
        _check_keys(base, corner, "sweep.space")
    for key, values in space.items():
        if all(key in _ignored(base, corner) for corner in corners):
            cause = _explain({key: _ignored(base, corners[0])[key]})
            raise InputError(f"sweep.space:{cause} Remove it from the space.")
        for first, second in itertools.combinations(_extremes(values), 2):
            if not _can_differ(base, corners, key, first, second):
                raise InputError(f"sweep.space: {key}={first} and {key}={second} give the same run. Change one.")


def check_effects(config: Config) -> None:
    """Raise an InputError if the arms or the space of this resolved config vary something to no effect."""
    space = search_space(config)
    if config.sweep.arms:
        _check_arms(config)
    elif config.sweep.space:
        _check_space(config, space)
