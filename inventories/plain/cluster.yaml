# A cluster file in Ray's own format.
cluster_name: plain

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12, 192.0.2.13]

auth:
  ssh_user: ubuntu
  # ssh_private_key: ~/.ssh/id_ed25519

setup_commands:
  - test -d ~/ray-env || python3 -m venv ~/ray-env
  - ~/ray-env/bin/pip install 'ray[default]'

head_start_ray_commands:
  - ~/ray-env/bin/ray stop
  - ~/ray-env/bin/ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ~/ray-env/bin/ray stop
  - ~/ray-env/bin/ray start --address=$RAY_HEAD_IP:6379
