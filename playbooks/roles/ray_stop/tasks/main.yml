---
# `rayherd_final` is true when the whole cluster goes down. All of this works on a full disk.
- name: End the controller and the store, and remove the keys that the cluster has added
  ray_stop_services:
  when: rayherd_final | bool

- name: Stop Ray
  rayherd_processes:
    state: stopped
    scope: "{{ 'cluster' if rayherd_final | bool else 'node' }}"
    stop_commands: "{{ rayherd_stop_commands }}"
    grace: "{{ ray_stop_grace_s }}"
    env: "{{ rayherd_environment }}"
    secrets: "{{ rayherd_secrets }}"

- name: Clear the GCS's stored state
  ansible.builtin.import_role: {name: gcs_storage, tasks_from: clear}
  when: rayherd_final | bool

- name: Remove the node's container, if it has one
  ray_stop_container:
    whole_cluster: "{{ rayherd_final }}"

- name: Remove the node's credentials
  rayherd_file:
    absent: "{{ ['token', 'env.d/auth.sh', 'activate'] + rayherd_credential_files }}"

- name: Forget what was done here, and keep other controllers from starting the cluster again
  rayherd_file:
    absent: [stamp.mounts, stamp.synced_files, stamp.setup, stamp.setup_mounts, stamp.start, ray.env, record]
    dest: down
    content: ""
  when: rayherd_final | bool
