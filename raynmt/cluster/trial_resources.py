"""How many of a sweep's trials run at once, and how much of the cluster each may take."""

from dataclasses import dataclass

from raynmt.cluster import gpus
from raynmt.cluster.ray_internals import has_autoscaler
from raynmt.config.schema import Config, ParallelConfig
from raynmt.storage.records import JsonObject
from raynmt.training.sweeps.trials import Trial, search_space


@dataclass(frozen=True)
class TrialResources:
    """Each of `concurrency` trials gets an equal part of the cluster's `resources`, which grow if it `autoscales`."""

    concurrency: int
    on_gpus: bool
    resources: gpus.Resources
    autoscales: bool

    def overrides(self, parallel: ParallelConfig) -> JsonObject:
        """The config keys that keep a trial with this layout within its part of the cluster."""
        keys: JsonObject = {}
        cpus = parallel.cpus_per_actor
        if not self.on_gpus and parallel.layout(parallel.fewest_replicas).actors == 1:
            cpus = cpus or max(1, int(self.resources["CPU"] // self.concurrency))
            keys["parallel.cpus_per_actor"] = cpus
        if parallel.replicas == "auto" and self.concurrency > 1:
            # Left to itself, the first trial would fill the cluster, and the others would give up waiting.
            replicas = _actors_that_fit(self.resources, self.on_gpus, parallel, cpus) // parallel.layout(1).actors
            if self.autoscales:
                replicas = max(replicas, parallel.max_replicas)
            most = min(parallel.max_replicas, replicas // self.concurrency)
            keys["parallel.max_replicas"] = max(parallel.min_replicas, most)
        return keys


def _actors_that_fit(resources: gpus.Resources, on_gpus: bool, parallel: ParallelConfig, cpus: int | None) -> int:
    """How many actors fit at once, if each reserves `cpus`. With None, there is at most one actor per core."""
    by_cpus = int(resources["CPU"] // (cpus or 1))
    if not on_gpus:
        return by_cpus
    by_gpus = int(resources["GPU"] * parallel.actors_per_gpu)
    return min(by_gpus, by_cpus) if cpus else by_gpus


def count_concurrent(config: Config, trials: list[Trial], resources: gpus.Resources, on_gpus: bool) -> int:
    """How many trials fit at once. It is one if their layouts differ, or if each one's actors use all cores."""
    parallel = config.parallel
    actors = parallel.layout(parallel.fewest_replicas).actors
    varied = [*search_space(config), *(key for trial in trials for key in trial.overrides)]
    uses_all_cores = not on_gpus and actors > 1 and not parallel.cpus_per_actor
    if uses_all_cores or any(key.startswith("parallel.") for key in varied):
        return 1
    return max(1, _actors_that_fit(resources, on_gpus, parallel, parallel.cpus_per_actor) // actors)


def divide_cluster(config: Config, waiting: list[Trial], count: int) -> TrialResources:
    """`count` trials are left to run. They include the `waiting` ones, whose settings are known already."""
    on_gpus = gpus.uses_gpus(config.parallel.device)
    resources = gpus.total_resources(on_gpus)
    concurrency = min(count, config.sweep.concurrency or count_concurrent(config, waiting, resources, on_gpus))
    return TrialResources(concurrency, on_gpus, resources, has_autoscaler())
