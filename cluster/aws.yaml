# A CPU head and up to eight spot GPU workers. Replace each YOUR_ value, then from the repository's root:
#   ray up cluster/aws.yaml
# The launcher copies your Ray token to the nodes. They reach S3 through their roles, so there are no keys.
# RAYGEST_GPUS, below, tells jobs how many GPUs the workers can have in all.
cluster_name: raygest
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
provider: { type: aws, region: us-east-1, cache_stopped_nodes: false }
auth: { ssh_user: ubuntu }

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # Keeps training off the head.
    node_config:
      InstanceType: m7i.xlarge
      ImageId: YOUR_IMAGE
      IamInstanceProfile: { Name: raygest-head }
      SecurityGroupIds: [YOUR_SECURITY_GROUP] # Without one, Ray opens SSH to the world.
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, Encrypted: true } }]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6e.4xlarge
      InstanceMarketOptions: { MarketType: spot }
      ImageId: YOUR_IMAGE
      IamInstanceProfile: { Name: raygest-worker }
      SecurityGroupIds: [YOUR_SECURITY_GROUP]
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, Encrypted: true } }]

file_mounts: # Not the whole folder, which may hold data and keys.
  ~/raygest/pyproject.toml: pyproject.toml
  ~/raygest/README.md: README.md
  ~/raygest/LICENSE: LICENSE
  ~/raygest/raygest: raygest
  ~/raygest/jobs: jobs
rsync_exclude: ["**/__pycache__"]
setup_commands:
  - >- # A new Ubuntu updates itself, and holds apt's locks meanwhile.
    for attempt in $(seq 60); do sudo apt-get update && break; sleep 10; done;
    sudo apt-get -o DPkg::Lock::Timeout=600 install --yes python3-venv python3-dev g++
  - python3 -m venv ~/venv && ~/venv/bin/pip install ~/raygest
  - >-
    grep -q RAYGEST_HOME ~/.profile || echo 'export PATH=~/venv/bin:$PATH RAYGEST_HOME=s3://YOUR_BUCKET/raygest
    RAYGEST_GPUS=8 AWS_DEFAULT_REGION=us-east-1 RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.profile
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - cd ~/raygest && ulimit -n 65536 && ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
