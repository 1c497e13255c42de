"""The files for AWS and Kubernetes, against the schemas that their own libraries carry. Nothing is contacted."""

import shlex

import botocore.session
import botocore.validate
import kubernetes_validate
import msgspec
import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from raynmt.cluster import spot
from raynmt.config.loading import load_config, parse_overrides
from tests.support.clusters import ROOT
from tests.support.network_namespaces import health_check_settings
from tests.support.rayjob_schema import RayJob


def test_cluster_yaml_fits_the_schemas_of_ray_and_ec2_and_scales_from_zero():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(prepare_config(config))
    request = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for kind in config["available_node_types"].values():
        botocore.validate.validate_parameters(kind["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["node_config"]["InstanceMarketOptions"]) == (0, {"MarketType": "spot"})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("backoffLimit", "backOffLimit"), ("version: v2", "version: v3"), ('stats: "true"', "stats: true")],
)
def test_the_rayjob_has_kuberays_fields_and_a_mistake_would_be_found(right, wrong):
    text = (ROOT / "jobs/rayjob.yaml").read_text()
    msgspec.convert(yaml.safe_load(text), RayJob)
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(yaml.safe_load(text.replace(right, wrong)), RayJob)


def test_both_clusters_have_the_settings_that_the_tests_of_stopping_and_of_a_cut_link_use():
    aws, job, runtime = (
        yaml.safe_load((ROOT / name).read_text())
        for name in ("cluster.yaml", "jobs/rayjob.yaml", "jobs/runtime-env.yaml")
    )
    (head,) = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert {each["name"]: each["value"] for each in head["env"]} == health_check_settings() != {}
    name = "RAY_JOB_STOP_WAIT_TIME_S"
    assert yaml.safe_load(job["spec"]["runtimeEnvYAML"])["env_vars"][name] == runtime["env_vars"][name]
    assert f"{name}={runtime['env_vars'][name]}" in shlex.split(aws["head_start_ray_commands"][-1])
    assert aws["worker_start_ray_commands"][-1].startswith(f"{spot.ADDRESS_VARIABLE}=")


def test_the_rayjob_has_valid_pods_that_rays_autoscaler_scales_from_zero():
    job = yaml.safe_load((ROOT / "jobs/rayjob.yaml").read_text())["spec"]
    cluster, metadata = job["rayClusterSpec"], {"name": "raynmt", "namespace": "default"}
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    scaling = _derive_autoscaling_config_from_ray_cr({"metadata": metadata, "spec": cluster})
    workers = scaling["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["max_workers"], workers["resources"]["GPU"]) == (0, 8, 4)
    _, _, recipe, *overrides, _, _ = shlex.split(job["entrypoint"])
    assert load_config(recipe, parse_overrides(overrides)).parallel.device == "cuda"
