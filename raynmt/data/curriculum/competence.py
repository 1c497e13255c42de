"""Competence schedules. Competence is the fraction of the corpus, easiest first, that the model may train on."""

import numpy as np

from raynmt.config.schema import CurriculumConfig

_DEFAULT_DURATION = 0.3  # `T` as a fraction of the run, if `curriculum.steps` is not set.


def root_competence(elapsed: float, c0: float, power: float) -> float:
    """Platanios et al. 2019: `(t (1 - c0^p) / T + c0^p)^(1/p)`, with `elapsed` for `t / T`."""
    if elapsed >= 1:
        return 1.0
    return float(min(1.0, (elapsed * (1 - c0**power) + c0**power) ** (1 / power)))


def norm_competence(norm: float, first_norm: float, c0: float, lambda_m: float) -> float:
    """Liu et al. 2020, as printed: the square-root schedule with `(m_t - m0) / (lambda_m m0)` for `t / T`."""
    return root_competence(max(0.0, norm - first_norm) / (lambda_m * first_norm), c0, 2)


def scheduled_competence(config: CurriculumConfig, step: int, progress: float, norm: float, first_norm: float) -> float:
    """`progress` is the fraction of the run that is done, and `norm` the source embedding's highest norm so far."""
    if config.competence == "none":
        return 1.0
    if config.competence == "norm":
        return norm_competence(norm, first_norm, config.c0, config.lambda_m)
    power = {"linear": 1, "sqrt": 2, "root": config.power}[config.competence]
    elapsed = step / config.steps if config.steps else progress / _DEFAULT_DURATION
    if config.deadline:  # If the deadline comes before `T`, the schedule is compressed to end there.
        elapsed = max(elapsed, progress / config.deadline)
    return root_competence(elapsed, config.c0, power)


def deadline_floor(config: CurriculumConfig, progress: float) -> float:
    """The minimum competence at this fraction of the run. It rises linearly, and reaches 1 at the deadline."""
    return root_competence(progress / config.deadline, config.c0, 1) if config.deadline else 0.0


def sentence_weights(cdf: np.ndarray, competence: float, lambda_w: float) -> np.ndarray:
    """[sentences]. Liu et al. 2020: `(d / c)^lambda_w`. As in their code, weighting ends with the curriculum."""
    return (cdf / competence) ** lambda_w if competence < 1 else np.ones(len(cdf))
