# Laid over the node type's labels.
ray_labels:
  room: basement
