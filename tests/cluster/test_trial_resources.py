import pytest

from raynmt.cluster.trial_resources import TrialResources, count_concurrent
from raynmt.config.loading import load_config
from raynmt.training.sweeps.trials import Trial

EIGHT_GPUS = {"CPU": 32, "GPU": 8}


@pytest.mark.parametrize(
    ("keys", "resources", "trials", "concurrency", "replicas"),
    [
        ({}, EIGHT_GPUS, 20, 8, 1),
        ({}, EIGHT_GPUS, 3, 3, 2),
        ({}, EIGHT_GPUS, 1, 1, 8),
        ({"parallel.stages": 2, "parallel.min_replicas": 2}, EIGHT_GPUS, 20, 2, 2),
        ({"parallel.actors_per_gpu": 2}, EIGHT_GPUS, 4, 4, 4),
        ({"parallel.cpus_per_actor": 8}, EIGHT_GPUS, 20, 4, 1),
        ({}, {"CPU": 16, "GPU": 0}, 4, 4, 1),
    ],
)
def test_trials_of_base_share_the_cluster(keys, resources, trials, concurrency, replicas):
    config, on_gpus = load_config("base", keys), bool(resources["GPU"])
    division = TrialResources(
        min(trials, count_concurrent(config, [], resources, on_gpus)), on_gpus, resources, autoscales=False
    )
    assert division.concurrency == concurrency
    assert load_config(config, division.overrides(config.parallel)).parallel.max_replicas == replicas


def test_trials_share_what_an_autoscaler_may_bring():
    division = TrialResources(concurrency=4, on_gpus=True, resources={"CPU": 0, "GPU": 0}, autoscales=True)
    assert division.overrides(load_config("base").parallel) == {"parallel.max_replicas": 2}


def test_trials_whose_layouts_differ_take_turns():
    trial = Trial("deep", "deep", {"parallel.stages": 8})
    assert count_concurrent(load_config("base"), [trial], EIGHT_GPUS, on_gpus=True) == 1
