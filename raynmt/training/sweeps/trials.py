"""What a sweep runs: its arms once for each seed, or the points of a search beside its baselines."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from raynmt.config.corpus_keys import SCORING_KEYS, SELECTION_KEYS
from raynmt.config.inactive import effective_settings
from raynmt.config.loading import flatten, load_config
from raynmt.config.schema import Config, Range, SweepConfig
from raynmt.data.manifest import Manifest
from raynmt.errors import InputError
from raynmt.storage import records
from raynmt.storage.records import JsonObject
from raynmt.training.records import RunSummary

BASELINE, FIXED_CUT = "baseline", "fixed-cut"
SEARCH_TRIAL_NAME = re.compile(r"trial-\d+")
TRIAL_NAME = re.compile(rf"{BASELINE}|{FIXED_CUT}|{SEARCH_TRIAL_NAME.pattern}|\w[\w+.-]*-seed\d+")
_NO_CURRICULUM: JsonObject = {"curriculum.competence": "none"}
_CORPUS_KEYS = ("data.", "vocab.", "train.init_from", *SCORING_KEYS)
DEFAULT_SEARCH_KEYS = ("curriculum.", *SELECTION_KEYS)
"""The trials of the default search may use these keys, even where the sweep's own config leaves them inactive."""

Space = Mapping[str, Sequence[object] | Range]
"""For each dotted key, its choices or its range."""


def config_key(override: str) -> str:
    """The config key that an override sets or reaches into: `data.train` for `data.train.file`."""
    return ".".join(override.split(".")[:2])


def apply_overrides(base: Config, overrides: Mapping[str, object]) -> Config:
    """The config of one run of the sweep `base`."""
    return load_config(base.model_copy(update={"sweep": SweepConfig()}), overrides)


@dataclass(frozen=True)
class Trial:
    """`point` is Optuna's choice, with a list's index for its value. `summary` is the run's, once it has ended."""

    name: str
    arm: str
    overrides: JsonObject
    point: dict[str, int | float] | None = None
    status: Literal["pending", "finished", "pruned", "failed"] = "pending"
    error: str = ""
    summary: JsonObject = field(default_factory=dict)

    @property
    def shares_corpus(self) -> bool:
        return not any(key.startswith(_CORPUS_KEYS) for key in self.overrides)

    @property
    def has_result(self) -> bool:
        return self.status in ("finished", "pruned")

    @property
    def result(self) -> RunSummary:
        return records.parse(RunSummary, self.summary, f"The record of the trial {self.name}")

    def config(self, base: Config) -> Config:
        return apply_overrides(base, self.overrides)

    def effective_overrides(self, base: Config) -> JsonObject:
        """The overrides as the run uses them, without those that it ignores."""
        try:
            settings = effective_settings(self.config(base))
        except InputError:
            return self.overrides  # They are why the trial failed.
        return {key: settings.get(key, value) for key, value in self.overrides.items() if config_key(key) in settings}


def _curriculum_space(config: Config) -> Space:
    lambda_m = config.curriculum.lambda_m
    space: dict[str, Sequence[object] | Range] = {
        "curriculum.competence": ["norm", "sqrt", "linear"],
        "curriculum.difficulty": ["norm", "rarity", "length"],
        "curriculum.c0": Range(low=0.01, high=0.3, log=True),
        "curriculum.lambda_m": Range(low=lambda_m / 3, high=lambda_m * 3, log=True),
        "curriculum.lambda_w": Range(low=0.0, high=1.0),
    }
    if config.lora.rank:  # Norm-based competence follows the embedding, which LoRA freezes.
        space["curriculum.competence"] = ["sqrt", "linear"]
        del space["curriculum.lambda_m"]
    if config.data.directions:
        space |= {"balance.by": ["temperature", "competence"], "balance.temperature": [1.0, 2.0, 5.0, 100.0]}
    return space


def search_space(config: Config) -> Space:
    """Empty for an ablation."""
    if config.sweep.arms:
        if config.sweep.space:
            raise InputError("sweep.arms runs an ablation and sweep.space a search. Set only one of them.")
        return {}
    space = config.sweep.space or _curriculum_space(config)
    known = flatten(config.model_dump())
    for key, values in space.items():
        if key not in known:
            raise InputError(f"sweep.space: unknown key {key}. See docs/config.md.")
        if isinstance(values, Range) and (values.low > values.high or (values.log and values.low <= 0)):
            raise InputError(f"sweep.space: {key} needs low <= high, and low above 0 with log.")
    return space


def with_space_for(config: Config, manifest: Manifest) -> Config:
    """On a noisy corpus the default space includes data selection: when it ends, and what fraction it keeps."""
    if config.sweep.arms or config.sweep.space or not manifest.is_noisy:
        return config
    space = {**search_space(config), "quality.narrow_until": Range(low=0.0, high=0.8)}
    if len(manifest.corpora) == 1:  # One fraction would not suit several corpora.
        (good,) = manifest.good_fractions
        space["quality.keep"] = [
            "auto",
            *(max(0.01, round(fraction, 2)) for fraction in (0.85 * good, 0.75 * good + 0.25)),
        ]
    return load_config(config, {"sweep.space": space})


def _baselines(config: Config) -> list[Trial]:
    """No curriculum. A search of data selection gets two: training on all pairs, and filtering from the start."""
    if not any(key in SELECTION_KEYS for key in config.sweep.space or {}):
        return [Trial(BASELINE, BASELINE, _NO_CURRICULUM)]
    all_pairs = Trial(BASELINE, BASELINE, _NO_CURRICULUM | {"quality.keep": 1.0})
    keep = "auto" if config.quality.keep == 1 else config.quality.keep
    fixed_cut = Trial(FIXED_CUT, FIXED_CUT, _NO_CURRICULUM | {"quality.keep": keep, "quality.narrow_until": 0.0})
    return [all_pairs, fixed_cut][: config.sweep.trials]


def named_arms(config: Config) -> dict[str, JsonObject]:
    """Each arm's overrides, by dotted key."""
    return {name: flatten(overrides) for name, overrides in (config.sweep.arms or {}).items()}


def fixed_trials(config: Config) -> list[Trial]:
    """The trials that are known in advance: an ablation's arms for each seed, or a search's baselines."""
    arms = named_arms(config)
    if not arms:
        if config.sweep.seeds:
            raise InputError("sweep.seeds repeats the arms of an ablation. Set sweep.arms, or use train.seed.")
        return _baselines(config)
    return [
        Trial(f"{arm}-seed{seed}", arm, overrides | {"train.seed": seed})
        for seed in dict.fromkeys(config.sweep.seeds or [config.train.seed])
        for arm, overrides in arms.items()
    ]
