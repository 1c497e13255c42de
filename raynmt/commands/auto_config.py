"""`train.auto`: measure the devices, choose the settings that the user has left open, and log them."""

import logging
from collections.abc import Collection

from raynmt.cluster import measuring
from raynmt.config.loading import load_config
from raynmt.config.schema import Config
from raynmt.data.corpus import PreparedCorpus
from raynmt.errors import InputError, shell_override
from raynmt.storage.location import Location
from raynmt.training.planning.auto import CHOSEN_KEYS, AutoTuner, Choice
from raynmt.training.planning.corpus_size import TextSize
from raynmt.training.planning.fitting import Devices

log = logging.getLogger(__name__)
_MIN_TOKENS = 200_000  # About 10,000 sentences. A smaller corpus is better used for fine-tuning.


def _check(config: Config) -> None:
    if config.train.init_from:
        raise InputError(
            "train.auto chooses a model to train from scratch. For train.init_from, use the recipe finetune."
        )
    if config.model.arch != "transformer":
        raise InputError("train.auto chooses among Transformers. For an LSTM, use the recipe tiny-lstm.")
    if config.train.max_minutes is None:
        raise InputError("train.auto sizes the model for a time budget. Set train.max_minutes.")


def _log_choice(choice: Choice, size: TextSize, devices: Devices) -> None:
    config, epochs = choice.config, choice.tokens / size.tokens
    device = "a GPU" if devices.kind == "cuda" else "the CPU"
    passes = f"{epochs:,.0f}" if epochs >= 10 else f"{epochs:#.2g}"
    corpus = f"{passes} epochs of {size.pairs:,} pairs" if size.is_whole else f"of over {size.pairs:,} pairs"
    keys = " ".join(shell_override(key, value) for key, value in choice.keys.items())
    time = f"{config.train.max_minutes:g} minute{'s' * (config.train.max_minutes != 1)}"
    log.info(
        "Measured %s: in %s, about %.1fM tokens, %s. Chose:\n  %s", device, time, choice.tokens / 1e6, corpus, keys
    )
    if size.tokens < _MIN_TOKENS:
        log.warning(
            "%s pairs are few for training from scratch. Fine-tuning a pretrained model will do far better: "
            "see `raynmt import`, and the recipe finetune.",
            f"{size.pairs:,}",
        )


def choose_settings(config: Config, fixed_keys: Collection[str]) -> Config:
    """Choose each of `CHOSEN_KEYS` that is not among `fixed_keys`. The result has `train.auto` turned off."""
    _check(config)
    config, fixed = load_config(config, {"train.auto": False}), set(fixed_keys)
    if fixed.issuperset(CHOSEN_KEYS):
        return config
    corpus = PreparedCorpus.open(Location.of(config.data.prepared)) if config.data.prepared else None
    size = TextSize.of_prepared(corpus.manifest) if corpus else TextSize.of_files(config.data)
    with measuring.hardware(config.parallel) as hardware:
        choice = AutoTuner(config, fixed | {"vocab.size"} if corpus else fixed, size, corpus, hardware).choose()
    _log_choice(choice, size, hardware.devices)
    return choice.config
