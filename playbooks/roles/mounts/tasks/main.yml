---
- name: Copy the file mounts
  rayherd_sync:
    push: "{{ rayherd_mounts }}"
    manifest: "{{ rayherd_manifest }}"  # Files that were copied earlier, and are not in it, go.
    options: "{{ mounts_rsync_options }}"
    relayed: "{{ rayherd_relayed }}"
    invalidates: mounts
