---
node_has: "{{ node_facts.findings }}"

node_is_due:
  mounts: "{{ node_has.get('stamp_mounts', '') != rayherd_wanted.mounts }}"
  synced_files: "{{ node_has.get('stamp_synced_files', '') != node_head_checksum }}"
  setup: >-
    {{ node_has.get('stamp_setup', '') != rayherd_wanted.setup
       or node_has.get('stamp_setup_mounts', '') != rayherd_wanted.setup_mounts }}
  start: "{{ node_must_start }}"

node_must_start: >-
  {{ rayherd_restart if rayherd_restart is defined else
     node_has.get('stamp_start', '') != rayherd_wanted.start
     or ('left' in node_has and node_has.left not in node_has)
     or 'start' in node_head.rayherd_steps | default([]) }}

node_head: "{{ hostvars[rayherd_head_host] }}"

# What the head reported last. Under --limit, it may not have been asked.
node_head_has: >-
  {{ node_head.get('finish_facts', {}).get('findings')
     or node_head.get('node_facts', {}).get('findings', {}) }}

# Of the head's `cluster_synced_files`, as they are now.
node_head_checksum: >-
  {{ '' if rayherd_is_head or not rayherd_synced_files else
     node_head_has.get('synced_files', node_has.get('stamp_synced_files', '') or 'unknown') }}
