---
- name: Have the node wait for a head that is away
  rayherd_file:
    dest: env.d/gcs_storage.sh
    template: wait.sh.j2
  when: gcs_storage_place != 'memory'

# A Ray that is too old is refused here, while a head that runs is still left alone.
- name: Choose the GCS's store
  gcs_storage_store:
    place: "{{ gcs_storage_place }}"
    start_commands: "{{ rayherd_start_commands }}"
    oldest_ray: "{{ gcs_storage_oldest_ray | default(omit) }}"
    required: "{{ gcs_storage_is_required | default(omit) }}"
    redis_settings: "{{ lookup('ansible.builtin.template', 'redis.sh.j2') if gcs_storage_place == 'redis' else '' }}"
    env: "{{ rayherd_environment }}"
    secrets: "{{ rayherd_secrets }}"
  when: rayherd_is_head
  tags: [gcs_store]
