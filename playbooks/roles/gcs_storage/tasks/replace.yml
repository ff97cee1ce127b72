---
- name: Fail, unless the GCS's store was at fault and can be replaced
  gcs_storage_store:
    failed_start: "{{ ansible_failed_result }}"
