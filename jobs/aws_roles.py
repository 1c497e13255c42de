"""Makes the two IAM roles that cluster.yaml names. Run it once before `ray up`, and again to change the buckets.

Ray's own role for the head may not hand a role to a worker, so under it no worker that can reach S3 is launched.
"""

import argparse
import contextlib
import json
import re
import sys
from collections.abc import Sequence

import boto3
from botocore.client import BaseClient
from botocore.exceptions import BotoCoreError, ClientError

HEAD, WORKER = "raynmt-head", "raynmt-worker"
Statement = dict[str, object]


def _document(*statements: Statement) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **each} for each in statements]})


def _make_role(iam: BaseClient, name: str, *statements: Statement) -> str:
    """Make a role for EC2, and an instance profile of the same name. Returns the role's ARN."""
    for_ec2 = _document({"Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"})
    with contextlib.suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=for_ec2)
    iam.put_role_policy(RoleName=name, PolicyName="raynmt", PolicyDocument=_document(*statements))
    with contextlib.suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_instance_profile(InstanceProfileName=name)
    if not iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    return str(iam.get_role(RoleName=name)["Role"]["Arn"])


def make_roles(buckets: Sequence[str]) -> None:
    iam = boto3.client("iam")
    prefix = f"arn:{iam.meta.partition}"
    use_buckets: Statement = {
        "Action": ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"],
        "Resource": [f"{prefix}:s3:::{bucket}{below}" for bucket in buckets for below in ("", "/*")],
    }
    worker = _make_role(iam, WORKER, use_buckets)
    pass_role: Statement = {"Action": "iam:PassRole", "Resource": worker}
    # EC2 looks up the AMI that cluster.yaml names with the rights of whoever launches.
    find_ami: Statement = {
        "Action": "ssm:GetParameters",
        "Resource": f"{prefix}:ssm:*:*:parameter/aws/service/deeplearning/*",
    }
    _make_role(iam, HEAD, use_buckets, pass_role, find_ami)
    iam.attach_role_policy(RoleName=HEAD, PolicyArn=f"{prefix}:iam::aws:policy/AmazonEC2FullAccess")


def _bucket_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]+[a-z0-9]", text):
        raise argparse.ArgumentTypeError(f"{text} is not a bucket name. Give it without s3:// or a path.")
    return text


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("buckets", nargs="+", type=_bucket_name, help="all that hold corpora or runs, by name")
    buckets = parser.parse_args(arguments).buckets
    try:
        make_roles(buckets)
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"Error: {error}. This needs AWS credentials that may create roles.")
    print(f"The roles {HEAD} and {WORKER} may use {', '.join(buckets)}. Next: ray up cluster.yaml")


if __name__ == "__main__":
    main()
