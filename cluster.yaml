# An autoscaling cluster on AWS: an on-demand CPU head for the drivers, and spot GPU workers from zero.
# First make its roles with `python jobs/aws_roles.py BUCKET`. No cloud has run it, only a mock. See docs/cluster.md.
cluster_name: raynmt
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's default security group opens SSH to the outside, and nothing else. `ray dashboard` tunnels through it.

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    node_config:
      InstanceType: m6i.2xlarge
      # The newest Deep Learning Base AMI. PyPI's torch needs CUDA 13's driver, and Ray's default AMI has CUDA 11.2's.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: raynmt-head}  # Unlike Ray's default role, it may hand the workers theirs.
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
    resources: {}
  gpu:
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g6.12xlarge  # Four GPUs, so a replica of up to four actors stays on one node.
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: raynmt-worker}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
    resources: {}

# The token comes from your machine, where `ray get-auth-token --generate` makes it. This file holds no secret.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/raynmt/pyproject.toml: ./pyproject.toml

setup_commands:
  - >-
    python -c "import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)['project']['dependencies'], sep=chr(10))"
    < ~/raynmt/pyproject.toml > /tmp/requirements.txt && pip install -r /tmp/requirements.txt

# A node counts as dead after five checks in a row that it leaves unanswered. These take 20 s, and Ray's own 65 s.
# A stopped job gets five minutes to save, in place of Ray's 3 s.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=3000 RAY_JOB_STOP_WAIT_TIME_S=300
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

# With RAYNMT_SPOT_METADATA_URL, a worker's actors ask EC2 for its spot notice, and the run saves and moves in time.
worker_start_ray_commands:
  - ray stop
  - >-
    RAYNMT_SPOT_METADATA_URL=http://169.254.169.254
    RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
