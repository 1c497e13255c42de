"""`--dry-run`: each actor's memory, estimated without data or a GPU, the run's duration, and its scaling."""

import dataclasses
from dataclasses import dataclass

import torch

from raynmt.config.schema import Config, ParallelConfig, TrainConfig
from raynmt.data.corpus import PreparedCorpus
from raynmt.engine.layout import Layout
from raynmt.models.precision import Precision
from raynmt.storage.location import Location
from raynmt.storage.records import JsonObject
from raynmt.training.planning import scaling, speed
from raynmt.training.planning.fitting import (
    Devices,
    LayoutFit,
    fits,
    largest_micro_batch,
    quickest_fit,
    with_micro_batches,
)
from raynmt.training.planning.memory import Workload, footprint
from raynmt.training.planning.scaling import Replication, Scaling
from raynmt.training.settings import engine_settings, model_spec, planned_steps, should_compile

_SENTENCE_TOKENS, _VALID_SENTENCES = 25, 1000  # Assumed unless the corpus is prepared.


@dataclass(frozen=True)
class Duration:
    """`seconds` is the time of the `steps`, without start-up and validation. `max_minutes` may end the run sooner."""

    steps: int
    seconds: float
    tokens_per_second: float
    max_minutes: float | None


def estimate_duration(
    config: TrainConfig, steps: int, work: Workload, layout: Layout, devices: Devices, threads: int
) -> Duration | None:
    """None for a model that one GPU cannot hold, since one device is benchmarked. A machine's CPUs count as one."""
    if devices.kind == "cuda" and not fits(work, Layout(), devices):
        return None
    measured = speed.measure(work, threads)
    if devices.kind == "cuda":
        actors_per_gpu = max(1, layout.actors / devices.count)
        step_seconds = actors_per_gpu * scaling.step_seconds(work, layout, devices.gpus_per_node, measured)
    else:
        step_seconds = measured.step_seconds(work.spec, work.batch_tokens)
        micro_batches = work.micro_batches(layout)
        step_seconds *= (micro_batches + layout.depth - 1) / micro_batches  # The pipeline bubble.
    return Duration(steps, round(steps * step_seconds, 1), round(work.batch_tokens / step_seconds), config.max_minutes)


@dataclass(frozen=True)
class ActorMemory:
    """`memory_mib` counts weights, gradients and optimizer state. `peak_mib` is all that the actor needs."""

    role: str
    parameters: int
    memory_mib: int
    peak_mib: int


@dataclass(frozen=True)
class MoreGpus:
    gpus: int
    suggestion: JsonObject


@dataclass(frozen=True)
class RunPlan:
    """`suggestion` has the keys to change for the fastest layout that fits the `devices`. It is None if none does.

    Then `on_more_gpus` has a layout for more GPUs of that size, if one node's are enough.
    """

    layout: str
    parameters: int
    actors: list[ActorMemory]
    devices: Devices | None = None
    fits: bool | None = None
    suggestion: JsonObject | None = None
    duration: Duration | None = None
    scaling: Scaling | None = None
    on_more_gpus: MoreGpus | None = None


def _precision(name: str, device: torch.device) -> Precision:
    """A GPU that is not in this machine is assumed to support bfloat16."""
    is_elsewhere = device.type == "cuda" and not torch.cuda.is_available()
    return Precision.named("bfloat16" if name == "auto" and is_elsewhere else name, device)


def workload(config: Config, corpus: PreparedCorpus | None, device: torch.device) -> Workload:
    train, decode, length, sentences = config.train, config.decode, _SENTENCE_TOKENS, _VALID_SENTENCES
    has_test = config.data.test is not None
    if corpus:
        manifest = corpus.manifest
        length, has_test = round(manifest.target_tokens / manifest.train_pairs), manifest.test_pairs > 0
        sentences = max(manifest.valid_pairs, manifest.test_pairs)
    directions = [each.direction for each in corpus.manifest.directions] if corpus else []
    spec = model_spec(config, corpus.vocabularies if corpus else None, directions)
    return Workload(
        spec=spec,
        settings=dataclasses.replace(engine_settings(config), compile=should_compile(train, corpus, spec, device)),
        device=device,
        precision=_precision(train.precision, device),
        batch_tokens=train.tokens_per_batch(length),
        sentence_tokens=length,
        valid_sentences=sentences,
        beam=max(decode.valid_beam or decode.beam, decode.beam if has_test else 1),
    )


def _fits_its_micro_batches(config: Config, work: Workload) -> bool:
    return config.train.micro_batch_tokens == "auto" and work.device.type == "cuda"


def with_fitted_micro_batches(config: Config, work: Workload, layout: Layout, devices: Devices) -> Workload:
    """With the size that `train.micro_batch_tokens=auto` would have on these devices."""
    if not _fits_its_micro_batches(config, work):
        return work
    memory_mib = devices.memory_mib // config.parallel.actors_per_gpu
    return with_micro_batches(work, largest_micro_batch(work, layout, memory_mib))


def _without_idle_replicas(fit: LayoutFit, work: Workload, devices: Devices, least: int) -> LayoutFit:
    """The `fit` with only the replicas that pay, or with `least` of them, unless memory needs the others."""
    useful = Replication(fit.layout, devices.gpus_per_node).useful_replicas(work, fit.layout.replicas)
    layout = dataclasses.replace(fit.layout, replicas=min(fit.layout.replicas, max(useful, least)))
    fewer = dataclasses.replace(fit, layout=layout)
    return fewer if quickest_fit(work, dataclasses.replace(devices, count=layout.actors)) == fewer else fit


def changes_for(fit: LayoutFit, config: Config, work: Workload) -> JsonObject:
    """The keys in which `config` differs from the `fit`."""
    tokens = fit.micro_batch_tokens if _fits_its_micro_batches(config, work) else work.settings.micro_batch_tokens
    parallel, train, layout = config.parallel, config.train, fit.layout
    uses_all_devices = parallel.replicas == "auto" and layout.replicas >= parallel.min_replicas
    wanted_and_set = {
        "parallel.replicas": (layout.replicas, layout.replicas if uses_all_devices else parallel.replicas),
        "parallel.stages": (layout.stages, parallel.stages),
        "parallel.softmax_shards": (layout.softmax_shards, parallel.softmax_shards),
        "parallel.stage_layers": (None, parallel.stage_layers),
        "parallel.actors_per_gpu": (1, parallel.actors_per_gpu),
        "train.micro_batch_tokens": (fit.micro_batch_tokens, tokens),
        "train.activation_checkpointing": (fit.activation_checkpointing, train.activation_checkpointing),
    }
    return {key: wanted for key, (wanted, given) in wanted_and_set.items() if wanted != given}


def _on_more_gpus(config: Config, work: Workload, devices: Devices) -> MoreGpus | None:
    for count in range(devices.count + 1, devices.gpus_per_node + 1):
        if fit := quickest_fit(work, dataclasses.replace(devices, count=count)):
            return MoreGpus(count, changes_for(fit, config, work))
    return None


def layout_on(devices: Devices | None, parallel: ParallelConfig) -> Layout:
    smallest = parallel.layout(parallel.fewest_replicas)
    if parallel.replicas != "auto" or devices is None or devices.kind == "cpu":
        return smallest
    capacity = devices.count * parallel.actors_per_gpu // smallest.ranks_per_replica
    return parallel.layout(max(smallest.replicas, min(capacity, parallel.max_replicas)))


def plan_run(config: Config, devices: Devices | None = None, threads: int | None = None) -> RunPlan:
    """Without `devices`, this machine's are meant. Given its `threads`, the duration is estimated too."""
    parallel, devices = config.parallel, devices or Devices.here(config.parallel.device)
    corpus = PreparedCorpus.open(Location.of(config.data.prepared)) if config.data.prepared else None
    work = workload(config, corpus, torch.device(devices.kind if devices else "cuda"))
    layout = layout_on(devices, parallel)
    if devices:
        work = with_fitted_micro_batches(config, work, layout, devices)
    found = [footprint(work, layout, rank) for rank in range(layout.actors)]
    actors = [
        ActorMemory(layout.role(rank), each.counts.parameters, round(each.state / 2**20), round(each.peak / 2**20))
        for rank, each in enumerate(found)
    ]
    parameters = sum(each.counts.owned_parameters for each in found[: layout.ranks_per_replica])
    if devices is None:
        return RunPlan(str(layout), parameters, actors)
    fit, on_all_gpus = quickest_fit(work, devices), None
    if devices.kind == "cuda" and work.spec.arch != "lstm":  # An LSTM's time is not that of its products.
        fit = fit and _without_idle_replicas(fit, work, devices, layout.replicas)
        if replicas := devices.count // layout.ranks_per_replica:
            on_all_gpus = Replication(layout, devices.gpus_per_node).scaling(
                work, replicas, config.train.batch_sentences
            )
    does_fit = fits(work, layout, devices, parallel.actors_per_gpu)
    steps = planned_steps(config.train, work.batch_tokens, corpus.manifest.epoch_tokens if corpus else None)
    duration = estimate_duration(config.train, steps, work, layout, devices, threads) if steps and threads else None
    suggestion = changes_for(fit, config, work) if fit else None
    on_more = _on_more_gpus(config, work, devices) if fit is None and devices.kind == "cuda" else None
    return RunPlan(str(layout), parameters, actors, devices, does_fit, suggestion, duration, on_all_gpus, on_more)
