# With no node types, the head is the group ray_head and the workers are ray_workers.
cluster_name: ini

provider:
  type: local
  inventory: hosts.ini

# Keep two workers. The others join when Ray needs them, and leave after ten idle minutes.
min_workers: 2
idle_timeout_minutes: 10
