"""cluster.yaml under Ray's own AWS code, against moto on loopback with its checks of IAM policies on.

moto lacks two of EC2's rules for a launch, which are added here: the caller must be allowed to pass the instance's
role, and to read the parameter that names its AMI. moto's own evaluation of the caller's policies decides both.
"""

import contextlib
import functools
import os
from types import SimpleNamespace

import boto3
import pytest
import yaml
from botocore.exceptions import ClientError
from moto.core import DEFAULT_ACCOUNT_ID, enable_iam_authentication
from moto.ec2.responses.instances import InstanceResponse
from moto.iam.access_control import IAMRequest
from moto.iam.models import iam_backends
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.aws import config as ray_aws
from ray.autoscaler._private.aws import node_provider, utils
from ray.autoscaler._private.util import prepare_config
from ray.autoscaler.node_launch_exception import NodeLaunchException

from jobs import aws_roles
from tests.support.clusters import ROOT

REGION = "us-west-2"
DEEP_LEARNING_AMI = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"


def _authorize(response, action, resource):
    class Implied(IAMRequest):
        def check_action_permitted(self, resource):
            self._action = action
            super().check_action_permitted(resource)

        def _raise_access_denied(self):
            refusals.append(action)
            super()._raise_access_denied()

    response._authenticate_and_authorize_action(Implied, resource)


refusals = []


def _with_ec2s_rules(run_instances):
    def checked(response):
        profile = response._get_param("IamInstanceProfile.Name")
        (role,) = iam_backends[DEFAULT_ACCOUNT_ID]["aws"].get_instance_profile(profile).roles
        _authorize(response, "iam:PassRole", role.arn)
        if (image := response._get_param("ImageId")).startswith("resolve:ssm:"):
            parameter = image.removeprefix("resolve:ssm:")
            _authorize(response, "ssm:GetParameters", f"arn:aws:ssm:{REGION}::parameter{parameter}")
        return run_instances(response)

    return checked


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    """Every client goes to the mock with made-up credentials, and reads none of the user's settings."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        variables = {
            "HOME": str(tmp_path_factory.mktemp("home")),
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_DEFAULT_REGION": REGION,
            "MOTO_IAM_LOAD_MANAGED_POLICIES": "true",
            "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(boto3, "DEFAULT_SESSION", None)
        patch.setattr(ray_aws, "time", SimpleNamespace(sleep=lambda seconds: None))  # IAM needs no time to settle here.
        patch.setattr(InstanceResponse, "run_instances", _with_ec2s_rules(InstanceResponse.run_instances))
        try:
            yield
        finally:
            utils.resource_cache.cache_clear()
            utils.client_cache.cache_clear()
            server.stop()


@contextlib.contextmanager
def as_instance(node_config):
    """Yields the credentials of an instance's role, which moto enforces within the block."""
    profile = node_config["IamInstanceProfile"]
    name = profile.get("Name") or profile["Arn"].rpartition("/")[2]
    (role,) = boto3.client("iam").get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]
    keys = boto3.client("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="instance")["Credentials"]
    refusals.clear()
    with enable_iam_authentication():
        yield {
            "aws_access_key_id": keys["AccessKeyId"],
            "aws_secret_access_key": keys["SecretAccessKey"],
            "aws_session_token": keys["SessionToken"],
        }


def cluster_file():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def node_configs(config):
    """The head's and a worker's."""
    head, worker = (config["available_node_types"][kind]["node_config"] for kind in ("head", "gpu"))
    return head | config.get("head_node", {}), worker


def launch_worker(config):
    """As the autoscaler does on the head, with the head's role. Returns the instance, and terminates it."""
    head, worker = node_configs(config)
    with as_instance(head) as credentials:
        provider = node_provider.AWSNodeProvider(config["provider"] | {"aws_credentials": credentials}, "raynmt")
        provider.create_node(worker, {"ray-node-type": "worker"}, 1)
        (name,) = provider.non_terminated_nodes({"ray-node-type": "worker"})
        instance = provider.ec2.Instance(name)
        instance.load()
        provider.terminate_node(name)
    return instance


def test_under_rays_own_role_the_head_cannot_launch_a_worker_that_has_a_role(account):
    config = cluster_file()
    head, worker = (each["node_config"] for each in config["available_node_types"].values())
    head.pop("IamInstanceProfile", None)
    worker["IamInstanceProfile"] = {"Name": ray_aws.DEFAULT_RAY_INSTANCE_PROFILE}
    with pytest.raises(NodeLaunchException):
        launch_worker(ray_aws.bootstrap_aws(prepare_config(config)))
    assert set(refusals) == {"iam:PassRole"}


def test_the_head_launches_a_spot_worker_that_may_use_the_bucket_and_nothing_else(account):
    for bucket in ("my-bucket", "another"):
        boto3.client("s3").create_bucket(Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": REGION})
    aws_roles.main(["another"])
    aws_roles.main(["my-bucket"])
    config = ray_aws.bootstrap_aws(prepare_config(cluster_file()))
    instance = launch_worker(config)
    assert (instance.instance_lifecycle, instance.instance_type) == ("spot", "g6.12xlarge")
    # Without an ImageId, Ray would have filled in an AMI whose driver is for CUDA 11.2.
    assert {each["ImageId"] for each in node_configs(config)} == {f"resolve:ssm:{DEEP_LEARNING_AMI}"}

    for node_config in node_configs(config):
        with as_instance(node_config) as credentials:
            write = functools.partial(boto3.client("s3", **credentials).put_object, Key="run/manifest.json", Body=b"{}")
            write(Bucket="my-bucket")
            with pytest.raises(ClientError, match="AccessDenied"):
                write(Bucket="another")
    with as_instance(node_configs(config)[1]) as credentials, pytest.raises(ClientError):
        boto3.client("ec2", **credentials).describe_instances()


def test_a_uri_is_not_taken_for_a_bucket(account, capsys):
    with pytest.raises(SystemExit):
        aws_roles.main(["s3://my-bucket/runs"])
    assert "without s3://" in capsys.readouterr().err
