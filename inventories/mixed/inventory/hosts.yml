control:
  hosts:
    head-1: {ansible_host: 192.0.2.10}
cpu:
  hosts:
    cpu-1: {ansible_host: 192.0.2.11}
gpu:
  hosts:
    gpu-1: {ansible_host: 192.0.2.12}
