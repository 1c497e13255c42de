"""The checks before a sweep runs a trial.

In a new sweep, everything that it varies must have an effect, so that no two of its arms are the same run. A sweep that
is resumed must be intact, and be the one that the config asks for.
"""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

from raynmt.config.corpus_keys import SCORING_KEYS
from raynmt.config.inactive import effective_settings, inactive_keys
from raynmt.config.schema import Config, Range
from raynmt.data import reuse
from raynmt.data.corpus import PreparedCorpus
from raynmt.errors import DamagedFile, InputError, shell_override
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.training.resolution import inherited_vocabularies, resolve
from raynmt.training.run_folder import changed_keys
from raynmt.training.sweeps.folder import SweepFolder
from raynmt.training.sweeps.trials import (
    SEARCH_TRIAL_NAME,
    Space,
    Trial,
    apply_overrides,
    config_key,
    fixed_trials,
    named_arms,
    search_space,
)

_MAX_CORNERS = 128
# The keys that may differ when a sweep resumes. Those that shape the corpus are checked by its identity.
_CHANGEABLE = (
    *("parallel", "data", "vocab", "quality.column", "quality.trusted"),
    *("sweep.trials", "sweep.seeds", "sweep.concurrency"),
)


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
        if section == "sweep" or key in ("train.auto", "train.valid_pairs"):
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


def _refusal(sweep: SweepFolder, cause: str) -> InputError:
    return InputError(f"{sweep.folder} holds a sweep from another config: {cause}. Undo that, or change --out.")


def _check_intact(sweep: SweepFolder, trials: list[Trial]) -> None:
    for trial in trials:
        run = sweep.run(trial)
        if trial.has_result and not (run.exists() and run.summary.exists()):
            raise DamagedFile(
                f"The trial {trial.name} has ended, but its run in {run.folder} is missing. Restore it, "
                f"or delete {sweep.record_file(trial.name)} to have the trial run again."
            )
        if trial.has_result:
            run.read_summary()
    # An arm's run can resume without its record, but a search would give the trial's name to another point.
    recorded = {trial.name for trial in trials}
    for entry in sweep.trials_folder.children():
        if SEARCH_TRIAL_NAME.fullmatch(entry.name) and entry.name not in recorded:
            raise DamagedFile(
                f"{sweep.record_file(entry.name)} is missing. Restore it, or move {entry} out of the sweep."
            )


def _check_own_corpus(sweep: SweepFolder, trial: Trial, base: Config) -> None:
    run, config = sweep.run(trial), resolve(trial.config(base))
    if config.data.prepared:
        corpus = PreparedCorpus.open(Location.of(config.data.prepared))
    else:
        corpus = PreparedCorpus.open(run.corpus)
        if difference := reuse.mismatch(corpus.manifest, config, inherited_vocabularies(config)):
            raise _refusal(sweep, f"in the corpus of {trial.name}, {difference}")
    if corpus.identity != run.origin().identity:
        raise _refusal(sweep, f"{trial.name} was trained on other data")


def check_shared_corpus(sweep: SweepFolder, corpus: PreparedCorpus) -> None:
    """Refuse a corpus other than the one that the trials so far have shared. Each run has recorded its own."""
    for trial in sweep.trials():
        run = sweep.run(trial)
        if trial.shares_corpus and run.has_results() and run.origin().identity != corpus.identity:
            raise _refusal(sweep, f"{trial.name} was trained on other data")


def check_sweep(sweep: SweepFolder, config: Config) -> None:
    """Check a resolved config, and the sweep that the folder holds, if any. The shared corpus is not checked."""
    fixed_trials(config)  # This refuses seeds without arms.
    trials = sweep.trials()
    if not trials:
        _check_intact(sweep, trials)
        check_effects(config)
        return
    stored = sweep.config()
    if changes := changed_keys(stored, config, _CHANGEABLE):
        raise _refusal(sweep, changes)
    _check_intact(sweep, trials)
    if config.data.prepared and not stored.data.prepared:  # A prepared corpus overrules arms that vary the corpus.
        check_effects(config)
    for trial in trials:
        if not trial.shares_corpus and sweep.run(trial).has_results():
            _check_own_corpus(sweep, trial, config)
