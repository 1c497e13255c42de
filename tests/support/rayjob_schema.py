"""The fields of a RayJob, as KubeRay's API types for ray.io/v1 name them (ray-operator/apis/ray/v1, Apache 2.0).

Its CRD is a megabyte, mostly of pods, which the test checks against Kubernetes' own schema. A field that is missing
here is refused, so add it from https://docs.ray.io/en/master/cluster/kubernetes/references/api.html.
"""

from typing import Literal

import msgspec

Pod = dict[str, object]


class _Strict(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    pass


class AuthOptions(_Strict):
    mode: Literal["disabled", "token"] = "token"


class AutoscalerOptions(_Strict):
    version: Literal["v1", "v2"] | None = None
    idle_timeout_seconds: int | None = None
    upscaling_mode: Literal["Default", "Aggressive", "Conservative"] | None = None


class HeadGroupSpec(_Strict):
    template: Pod
    ray_start_params: dict[str, str] | None = None


class WorkerGroupSpec(_Strict):
    group_name: str
    min_replicas: int
    max_replicas: int
    template: Pod
    replicas: int = 0
    ray_start_params: dict[str, str] | None = None


class RayClusterSpec(_Strict):
    head_group_spec: HeadGroupSpec
    worker_group_specs: tuple[WorkerGroupSpec, ...] = ()
    ray_version: str | None = None
    auth_options: AuthOptions | None = None
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions | None = None


class RayJobSpec(_Strict):
    entrypoint: str
    ray_cluster_spec: RayClusterSpec
    runtime_env_yaml: str = msgspec.field(default="", name="runtimeEnvYAML")
    backoff_limit: int = 0
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: int = 0


class RayJob(_Strict):
    api_version: Literal["ray.io/v1"]
    kind: Literal["RayJob"]
    metadata: dict[str, object]
    spec: RayJobSpec
