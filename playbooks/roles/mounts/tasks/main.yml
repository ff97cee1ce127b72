---
- name: Copy the file mounts
  rayherd_sync:
    push: "{{ rayherd_mounts }}"
    options: "{{ mounts_rsync_options }}"
    relayed: "{{ rayherd_relayed }}"
    invalidates: mounts
