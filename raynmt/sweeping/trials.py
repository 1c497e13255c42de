"""What a sweep runs: its arms, or its search space, and always a trial without a curriculum."""

from dataclasses import dataclass, field
from typing import Any

from raynmt.config.loading import flatten, load_config
from raynmt.config.schema import Config, Range, SweepConfig
from raynmt.errors import InputError

BASELINE = "baseline"
_NO_CURRICULUM = {"curriculum.competence": "none"}
_CORPUS_KEYS = ("data.", "vocab.", "train.init_from")


@dataclass
class Trial:
    """`point` is what the searcher chose, if it did. `status` ends as finished, pruned or failed."""

    name: str
    arm: str
    overrides: dict[str, Any]
    point: dict[str, Any] | None = None
    status: str = "pending"
    error: str = ""
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def shares_corpus(self) -> bool:
        return not any(key.startswith(_CORPUS_KEYS) for key in self.overrides)

    def config(self, base: Config) -> Config:
        return load_config(base.model_copy(update={"sweep": SweepConfig()}), self.overrides)


def search_space(config: Config) -> dict[str, list[Any] | Range]:
    """Empty for an ablation."""
    if config.sweep.arms:
        if config.sweep.space:
            raise InputError("sweep.arms runs an ablation and sweep.space a search. Set only one of them.")
        return {}
    lambda_m = config.curriculum.lambda_m
    space = config.sweep.space or {
        "curriculum.competence": ["norm", "sqrt", "linear"],
        "curriculum.difficulty": ["norm", "rarity", "length"],
        "curriculum.c0": Range(low=0.01, high=0.3, log=True),
        "curriculum.lambda_m": Range(low=lambda_m / 3, high=lambda_m * 3, log=True),
        "curriculum.lambda_w": Range(low=0.0, high=1.0),
    }
    known = flatten(config.model_dump())
    for key, values in space.items():
        if key not in known:
            raise InputError(f"sweep.space: unknown key {key}. See docs/config.md.")
        if isinstance(values, Range) and (values.low > values.high or (values.log and values.low <= 0)):
            raise InputError(f"sweep.space: {key} needs low <= high, and low above 0 with log.")
    return space


def fixed_trials(config: Config) -> list[Trial]:
    """The trials that no searcher chooses."""
    sweep = config.sweep
    if not sweep.arms:
        if sweep.seeds:
            raise InputError("sweep.seeds repeats the arms of an ablation. Set sweep.arms, or use train.seed.")
        return [Trial(BASELINE, BASELINE, _NO_CURRICULUM)]
    arms = {name: flatten(overrides) for name, overrides in sweep.arms.items()}
    if all(load_config(config, overrides).curriculum.competence != "none" for overrides in arms.values()):
        arms = {"no-curriculum" if BASELINE in arms else BASELINE: _NO_CURRICULUM} | arms
    trials = [
        Trial(f"{arm}-seed{seed}", arm, overrides | {"train.seed": seed})
        for seed in dict.fromkeys(sweep.seeds or [config.train.seed])
        for arm, overrides in arms.items()
    ]
    for trial in trials:
        trial.config(config)
    return trials
