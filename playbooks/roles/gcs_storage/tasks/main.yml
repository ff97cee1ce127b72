---
- name: Let the node outlast a restart of the head
  rayherd_shell:
    step: gcs_storage
    script: write_drop_in gcs_storage "export RAY_gcs_rpc_server_reconnect_timeout_s=$patience"
    variables:
      patience: "{{ gcs_storage_patience_s | int }}"
  no_log: false

# A Ray that is too old is refused here, while a head that runs is still left alone.
- name: Choose the GCS's store on disk
  rayherd_shell:
    step: gcs_storage
    script: rm -f "$folder/gcs_storage.sh"; choose_gcs_store "$program" "$first" "$required"
    variables:
      program: "{{ rayherd_start_commands | rayherd_ray_program }}"
      first: "{{ gcs_storage_first_ray }}"
      required: "{{ gcs_storage_is_required }}"
  when: rayherd_is_head and not gcs_storage_redis
  no_log: false

- name: Point the GCS at its Redis
  rayherd_shell:
    step: gcs_storage
    templates: [gcs_storage.sh.j2]
    script: rm -f "$folder"/gcs/{path,unsupported}
  when: rayherd_is_head and gcs_storage_redis != ''
  no_log: false
