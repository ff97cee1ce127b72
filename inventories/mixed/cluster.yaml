# Unlike machines in one cluster: each node type is a group of the inventory.
cluster_name: mixed

provider:
  type: local
  inventory: inventory

auth:
  ssh_user: ubuntu

# Every node runs these first.
setup_commands:
  - mkdir -p ~/scratch

head_node_type: head
available_node_types:
  head:
    group: control
    # No tasks run on the head.
    resources: {CPU: 0}

  cpu:
    group: cpu
    resources: {CPU: 32}
    labels: {tier: batch}
    worker_setup_commands:
      - echo cpu > ~/scratch/role

  gpu:
    group: gpu
    resources: {CPU: 16, GPU: 4}
    labels: {tier: training}
    # With a minimum of 0, these machines would run Ray only while there is work for them.
    min_workers: 1
    idle_timeout_minutes: 15
    auth:
      ssh_user: trainer
    worker_setup_commands:
      - echo gpu > ~/scratch/role
    worker_start_ray_commands:
      - ray stop
      - NCCL_DEBUG=WARN ray start --address=$RAY_HEAD_IP:6379
