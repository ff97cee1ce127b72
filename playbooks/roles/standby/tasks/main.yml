---
- name: Wait until enough standbys replicate the store
  standby_confirm:
    start_commands: "{{ rayherd_start_commands }}"
    oldest_ray: "{{ standby_oldest_ray }}"
    namespace: "{{ gcs_storage_namespace }}"

- name: Tell the head how to log in to the store
  rayherd_file:
    dest: start.d/standby.sh
    template: start.sh.j2
