"""What the recipe `finetune` chooses: LoRA or all weights, and a language model's settings for its time and corpus."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Collection

import torch

from raynmt.config.loading import load_config
from raynmt.config.schema import Config, LoraConfig, ParallelConfig
from raynmt.data.corpus import PreparedCorpus
from raynmt.devices.limits import usable_cpus
from raynmt.errors import InputError, shell_override
from raynmt.model_io.model_folder import ModelFolder
from raynmt.models.initialization import whole_shapes
from raynmt.models.lora_spec import is_factor
from raynmt.storage.records import JsonObject
from raynmt.training.planning.corpus_size import TextSize
from raynmt.training.planning.dry_run import layout_on, with_fitted_micro_batches, workload
from raynmt.training.planning.fitting import Devices, fits
from raynmt.training.planning.speed import token_work

log = logging.getLogger(__name__)
DeviceFinder = Callable[[ParallelConfig], Devices | None]

_RANK = 16
_SMALL_MODEL = 100_000_000  # Parameters. Any device trains so many, which spares asking a cluster for its own.
_PRUNED_VOCABULARY = 32_000  # Assumed for `vocab.prune`, until the corpus is prepared.
_UNKNOWN_GPU_MIB = 80 * 1024

# Forward multiply-adds that a core or a GPU trains with LoRA in a second. They need only be within a factor of two.
_WORK_PER_SECOND = {"cpu": 2e10, "cuda": 5e13}
_LEAST_STEPS = 500  # The batch is the largest that leaves so many. See docs/measurements.md.
_BATCH_TOKENS = 128, 4096
_LANGUAGE_MODEL: JsonObject = {
    "model.dropout": 0.0,
    "train.batch_by_length": False,  # Examples are packed, so mixed lengths cost nothing.
    "train.max_epochs": 2,
    "train.validate_every": "auto",
}
_LANGUAGE_MODEL_ON: dict[str, JsonObject] = {
    "cpu": {"train.micro_batch_tokens": 512, "train.valid_pairs": 100},
    "cuda": {"train.micro_batch_tokens": "auto", "train.valid_pairs": 1000},
}
_CHECKPOINTING: JsonObject = {"train.activation_checkpointing": True}


def devices_here(parallel: ParallelConfig) -> Devices | None:
    return Devices.here(parallel.device)


class FinetunePlanner:
    """`config` has the architecture of its `parent` already. `corpus` is that of `data.prepared`."""

    def __init__(
        self, config: Config, parent: ModelFolder, corpus: PreparedCorpus | None, find_devices: DeviceFinder
    ) -> None:
        self.config, self._parent, self._corpus, self._find_devices = config, parent, corpus, find_devices

    @functools.cached_property
    def _devices(self) -> Devices:
        parallel = self.config.parallel
        actors = parallel.layout(parallel.fewest_replicas).actors
        return self._find_devices(parallel) or Devices("cuda", actors, _UNKNOWN_GPU_MIB)

    @functools.cached_property
    def _corpus_tokens(self) -> float | None:
        """None if the text cannot be read. A dry run needs none, and a real one reports the cause when it prepares."""
        if not (self._corpus or self.config.data.train):
            return None
        try:
            size = TextSize.of_prepared(self._corpus.manifest) if self._corpus else TextSize.of_files(self.config.data)
        except InputError:
            return None
        return size.tokens if size.is_whole else math.inf

    @property
    def _tokens_in_time(self) -> float:
        """Roughly the target tokens that LoRA gets through in `train.max_minutes`."""
        devices, parallel = self._devices, self.config.parallel
        units = layout_on(devices, parallel).actors
        if devices.kind == "cpu":
            units = min(usable_cpus(), units * (parallel.cpus_per_actor or usable_cpus()))
        speed = units * _WORK_PER_SECOND[devices.kind] / token_work(self._parent.spec)
        return 60 * (self.config.train.max_minutes or math.inf) * speed

    def _fits(self, keys: JsonObject) -> bool:
        """Whether the config with these keys fits the devices, on the layout that it has."""
        config, devices = load_config(self.config, keys), self._devices
        layout = layout_on(devices, config.parallel)
        work = workload(config, self._corpus, torch.device(devices.kind))
        if config.vocab.prune and not self._corpus and work.spec.target_vocab > _PRUNED_VOCABULARY:
            pruned = dataclasses.replace(work.spec, source_vocab=_PRUNED_VOCABULARY, target_vocab=_PRUNED_VOCABULARY)
            work = dataclasses.replace(work, spec=pruned)
        # Too few devices are another mistake, which has its own message later.
        enough = dataclasses.replace(devices, count=max(devices.count, layout.actors))
        work = with_fitted_micro_batches(config, work, layout, devices)
        return fits(work, layout, enough, config.parallel.actors_per_gpu)

    def _set(self, keys: JsonObject, fixed_keys: Collection[str]) -> JsonObject:
        keys = {key: value for key, value in keys.items() if key not in fixed_keys}
        self.config = load_config(self.config, keys)
        return keys

    def choose(self, fixed_keys: Collection[str] | None) -> Config:
        """Settle `lora.rank`. Given the user's `fixed_keys`, also set the other keys that depend on the run."""
        if fixed_keys is None or self._parent.spec.arch != "decoder_only":
            if fixed_keys is not None and self.config.data.directions:
                self._set({"train.validate_every": "auto"}, fixed_keys)  # Each direction adds to a validation's time.
            self._choose_rank(says_why=fixed_keys is not None)
            return self.config
        chosen = self._set(_LANGUAGE_MODEL | _LANGUAGE_MODEL_ON[self._devices.kind], fixed_keys)
        if not self.config.train.batch_sentences:
            chosen |= self._set({"train.batch_tokens": self._batch_tokens()}, fixed_keys)
        self._choose_rank(says_why=True)
        if not self._fits({}) and self._fits(_CHECKPOINTING):
            chosen |= self._set(_CHECKPOINTING, fixed_keys)
        if chosen:
            keys = " ".join(shell_override(key, value) for key, value in chosen.items())
            log.info("For a language model, finetune sets:\n  %s", keys)
        return self.config

    def _batch_tokens(self) -> int:
        """A power of two. In a short run, more and smaller steps learn more."""
        (least, most), epochs = _BATCH_TOKENS, self.config.train.max_epochs or math.inf
        tokens = min(self._tokens_in_time, epochs * (self._corpus_tokens or math.inf))
        return 1 << int(math.log2(min(most, max(least, tokens / _LEAST_STEPS))))

    def _choose_rank(self, says_why: bool) -> None:
        if self.config.lora.rank != "auto":
            return
        rank = max(_RANK, self._parent.lora.rank if self._parent.lora else 0)
        uses_lora, reason = self._uses_lora(rank)
        self._set({"lora.rank": rank if uses_lora else 0}, ())
        if says_why:
            method = f"LoRA of rank {rank}" if uses_lora else "all weights"
            log.info("Training %s, since %s. See lora.rank.", method, reason)

    def _uses_lora(self, rank: int) -> tuple[bool, str]:
        """The decision, and a reason that follows "since"."""
        config, spec = self.config, self._parent.spec
        if spec.arch == "lstm":
            return False, "an LSTM has no LoRA"
        if config.lora != LoraConfig(rank="auto"):
            return True, "other keys of lora are set"
        if config.curriculum.competence == "norm":
            return False, "curriculum.competence=norm follows an embedding that LoRA would freeze"
        if spec.arch != "decoder_only" and sum(map(math.prod, whole_shapes(spec).values())) < _SMALL_MODEL:
            return False, "the model is small"
        devices = self._devices
        memory = f"the {devices.memory_mib / 1024:.0f} GiB of {'a GPU' if devices.kind == 'cuda' else 'this machine'}"
        if not self._fits({"lora.rank": 0}):
            return True, f"all weights would not fit {memory}"
        if spec.arch != "decoder_only":
            return False, f"they fit {memory}"
        # A rule of thumb: LoRA is quicker, and learns as much until there is more text than its factors can hold.
        shapes = whole_shapes(dataclasses.replace(spec, lora=LoraConfig(rank=rank).spec()))
        factors = sum(math.prod(shape) for name, shape in shapes.items() if is_factor(name))
        if min(self._corpus_tokens or 0, self._tokens_in_time) > factors:
            return False, f"they fit {memory}, and the run will see more tokens than LoRA has weights"
        return (
            True,
            f"it is quicker, and its {factors / 1e6:.2g}M weights are enough for the text that the run will see",
        )
