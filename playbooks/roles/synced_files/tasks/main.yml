---
- name: Wait for the head, whose setup may make the files
  ansible.builtin.import_role: {name: wait_for_head}
  when: rayherd_head_result_file is defined

- name: Fetch the synced files from the head
  rayherd_sync:
    pull: "{{ rayherd_synced_files | map(attribute='dest') }}"
    options: "{{ rayherd_rsync_filters + mounts_rsync_options }}"
    in_container_of: "{{ hostvars[rayherd_head_host].rayherd_node }}"
  delegate_to: "{{ rayherd_head_host }}"

- name: Copy the head's synced files
  rayherd_sync:
    push: "{{ rayherd_synced_files }}"
    options: "{{ mounts_rsync_options }}"
    in_container_of: "{{ rayherd_node }}"
    invalidates: synced_files
