"""The keys that have no effect under a config's other settings."""

from collections.abc import Iterable

from raynmt.config.corpus_keys import SCORING_KEYS, SELECTION_KEYS
from raynmt.config.loading import settings_of
from raynmt.config.schema import BalanceConfig, Config, CurriculumConfig, DataConfig, ModelConfig, VocabConfig

LAYER_KEYS = ("model.norm_kind", "model.positions", "model.rotary_base", "model.gated_feed_forward")
"""A fine-tuning run's config does not copy these from its parent, since stored ones lack them and must still match."""
TRANSFORMER_KEYS = ("model.inner", "model.heads", "model.norm", "model.activation", *LAYER_KEYS)


def _keys(section: str, names: Iterable[str], except_for: Iterable[str] = ()) -> list[str]:
    return [f"{section}.{name}" for name in names if name not in except_for]


def inactive_keys(config: Config) -> dict[str, str]:
    """Each key that a run with this config ignores, whatever its value, with the reason.

    A reason completes the sentence "KEY has no effect, since ...".
    """
    model, curriculum, parallel, train = config.model, config.curriculum, config.parallel, config.train
    has_curriculum = curriculum.competence != "none"
    reasons: dict[str, str] = {}

    def ignore(keys: Iterable[str], reason: str) -> None:
        for key in keys:
            reasons.setdefault(key, reason)  # The first reason is the broadest.

    if config.data.prepared:
        corpus_keys = _keys("data", DataConfig.model_fields, except_for=["prepared"])
        corpus_keys += _keys("vocab", VocabConfig.model_fields) + list(SCORING_KEYS)
        ignore(corpus_keys, "data.prepared already has its corpus and its vocabulary")
    if train.init_from:
        ignore(_keys("model", ModelConfig.model_fields, except_for=["dropout"]), "the model comes from train.init_from")
        learning_keys = _keys("vocab", ["type", "size", "target_size"])
        ignore(learning_keys, "the vocabulary comes from train.init_from")
    else:
        ignore(["vocab.add_characters"], "train.init_from is not set")
    if not config.data.directions:
        balancing = [*_keys("balance", BalanceConfig.model_fields), "vocab.temperature", "vocab.max_repeats"]
        ignore(balancing, "data.directions is not set")
    if train.init_from:
        ignore(["balance.subword_sampling"], "train.init_from is set")
    elif config.vocab.type == "word":
        ignore(["balance.subword_sampling"], "vocab.type is word")
    if model.arch == "lstm":
        ignore([*TRANSFORMER_KEYS, "train.compile", "train.guided_alignment"], "model.arch is lstm")
    if model.arch == "decoder_only":
        ignore(["train.guided_alignment"], "a language model has no cross-attention")
    if not config.lora.rank:
        ignore(_keys("lora", ["alpha", "dropout", "targets"]), "lora.rank is 0")
    elif config.lora.rank != "auto":
        ignore(["train.muon_momentum", "train.muon_iterations"], "Adam updates LoRA's factors")
    if model.positions != "rotary":
        ignore(["model.rotary_base"], f"model.positions is {model.positions}")

    quality, scorer = config.quality, f"quality.scorer is {config.quality.scorer}"
    if quality.scorer == "none":
        ignore(SELECTION_KEYS, "data.prepared has no scores" if config.data.prepared else scorer)
    if not quality.takes_models:
        ignore(["quality.models"], scorer)
    ignore(_keys("quality", ["column", "trusted"], except_for=[quality.scorer]), scorer)
    if quality.keep == 1:
        ignore(["quality.narrow_from", "quality.narrow_until"], "quality.keep is 1, which keeps every pair")
    if quality.narrow_from > quality.narrow_until or quality.narrow_until == 0:
        ignore(["quality.narrow_from"], f"quality.narrow_until is {quality.narrow_until:g}")

    if not has_curriculum:
        # The window still sets how many pairs are shuffled together.
        unread = _keys("curriculum", CurriculumConfig.model_fields, except_for=["competence", "window"])
        ignore([*unread, "data.scores"], "curriculum.competence is none")
    if curriculum.c0 == 1:
        pacing = _keys("curriculum", ["lambda_m", "lambda_w", "steps", "power", "deadline"])
        ignore(pacing, "curriculum.c0 is 1, which allows all pairs from the first step")
    competence = f"curriculum.competence is {curriculum.competence}"
    ignore(["curriculum.steps" if curriculum.competence == "norm" else "curriculum.lambda_m"], competence)
    if curriculum.competence != "root":
        ignore(["curriculum.power"], competence)
    if curriculum.difficulty != "scores":
        ignore(["data.scores"], f"curriculum.difficulty is {curriculum.difficulty}")

    if train.batch_sentences:
        ignore(["train.batch_tokens"], "train.batch_sentences is set")
    if train.optimizer == "sgd":
        ignore(["train.betas"], "train.optimizer is sgd")
    if train.optimizer != "muon":
        ignore(["train.muon_momentum", "train.muon_iterations"], f"train.optimizer is {train.optimizer}")
    if train.schedule != "halving":
        ignore(["train.halve_after_epochs", "train.halve_every_epochs"], f"train.schedule is {train.schedule}")
    if train.validate_every is None:
        ignore(["train.patience"], "train.validate_every is null")

    if parallel.replicas != "auto":
        ignore(["parallel.min_replicas", "parallel.max_replicas"], "parallel.replicas is not auto")
    if parallel.replicas == 1:
        ignore(["parallel.shard_optimizer"], "parallel.replicas is 1")
    if parallel.replicas == 1 and parallel.layout(1).actors == 1:
        ignore(["parallel.bfloat16_traffic"], "the layout has one actor")
    if parallel.device == "cpu":
        ignore(["parallel.actors_per_gpu"], "parallel.device is cpu")
    if config.sweep.arms:
        ignore(["sweep.trials", "sweep.prune"], "sweep.arms runs every arm to its end")
    return reasons


def effective_settings(config: Config) -> dict[str, object]:
    """The values that a run really uses, by dotted key. Two configs with equal settings give the same run.

    Inactive keys and `sweep.*` are left out, and equivalent settings are normalised to one form.
    """
    curriculum, train = config.curriculum, config.train
    inactive = inactive_keys(config)
    settings = {
        key: value for key, value in settings_of(config).items() if key not in inactive and not key.startswith("sweep.")
    }
    if curriculum.competence == "root" and curriculum.power in (1, 2):
        settings["curriculum.competence"] = "linear" if curriculum.power == 1 else "sqrt"
        settings.pop("curriculum.power", None)

    if "quality.narrow_from" in settings and config.quality.narrow_from == config.quality.narrow_until:
        del settings["quality.narrow_from"]  # The pairs are dropped all at once, as they are with any later value.

    if config.lora.rank and train.optimizer == "muon":
        settings["train.optimizer"] = "adam"
    settings["train.warmup_steps"] = train.effective_warmup_steps
    if train.schedule == "fitted" and not train.has_limit:
        settings["train.schedule"] = "inverse_sqrt"
    return settings
