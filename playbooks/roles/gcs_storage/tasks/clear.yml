---
- name: Clear the GCS's stored state
  gcs_storage_store:
    place: memory
    env: "{{ rayherd_environment }}"
    secrets: "{{ rayherd_secrets }}"
