# An autoscaling cluster on AWS: an on-demand CPU head for the drivers, and spot GPU workers from zero.
# It is checked against Ray's schema only. No cloud has run it. See docs/cluster.md.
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
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
    resources: {}
  gpu:
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g6.12xlarge  # Four GPUs, so a replica of up to four actors stays on one node.
      InstanceMarketOptions: {MarketType: spot}
      # Ray makes this profile for the head, with access to S3. Workers get none unless it is named.
      IamInstanceProfile: {Name: ray-autoscaler-v1}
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

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
