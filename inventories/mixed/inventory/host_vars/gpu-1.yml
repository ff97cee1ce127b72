# Laid over the node type's resources: this machine has two cards out for repair, and a fast disk.
ray_resources:
  GPU: 2
  nvme: 1
