"""The engine's settings from a config. The engine itself must import without the config's libraries."""

from raynmt.config.schema import Config
from raynmt.training.engine import EngineSettings
from raynmt.training.optimizers import OptimizerSettings


def engine_settings(config: Config) -> EngineSettings:
    train = config.train
    return EngineSettings(
        optimizer=OptimizerSettings(train.optimizer, train.betas, train.weight_decay, train.average_decay),
        seed=train.seed,
        precision=train.precision,
        micro_batch_tokens=train.micro_batch_tokens,
        label_smoothing=train.label_smoothing,
        clip_norm=train.clip_norm,
        normalize_by=train.normalize_by,
    )
