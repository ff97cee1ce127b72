---
# Brings hosts up, or up to date. A role's first tag is its phase. `rayherd_steps` lists the phases
# that are due on a host: those whose inputs have changed since they last succeeded there.
- name: Bring the head up
  hosts: rayherd_head
  strategy: free
  gather_facts: false
  roles: &roles
    - {role: node, tags: [always, facts], when: not rayherd_steps_given}
    - {role: hooks, hooks_point: before_mounts, tags: [mounts, before_mounts], when: "'before_mounts' in rayherd_hooks"}
    - {role: mounts, tags: [mounts], when: "'mounts' in rayherd_steps"}
    - {role: hooks, hooks_point: after_mounts, tags: [mounts, after_mounts], when: "'after_mounts' in rayherd_hooks"}
    - {role: hooks, hooks_point: before_setup, tags: [setup, before_setup], when: "'before_setup' in rayherd_hooks"}
    - {role: initialization, tags: [setup, initialize], when: "'setup' in rayherd_steps and rayherd_initialization_count > 0"}
    - {role: runtime, tags: [setup, runtime], when: "'setup' in rayherd_steps and runtime_archives is defined"}
    - {role: container, tags: [setup, container], when: "'setup' in rayherd_steps and rayherd_has_container"}
    - {role: network, tags: [start, ray_start, network], when: "'start' in rayherd_steps and network_selector is defined"}
    - {role: synced_files, tags: [synced_files], when: "'synced_files' in rayherd_steps"}
    - {role: setup, tags: [setup], when: "'setup' in rayherd_steps"}
    - {role: hooks, hooks_point: after_setup, tags: [setup, after_setup], when: "'after_setup' in rayherd_hooks"}
    - {role: services, tags: [services], when: "'services' in rayherd_steps"}
    - {role: health_checks, tags: [start, ray_start, health_checks], when: "'start' in rayherd_steps and health_checks_calls is defined"}
    - {role: wait_for_head, tags: [start, ray_start, wait_for_head], when: "'start' in rayherd_steps and rayherd_head_result_file is defined"}
    - {role: hooks, hooks_point: before_start, tags: [start, ray_start, before_start], when: "'before_start' in rayherd_hooks"}
    - {role: tls, tags: [start, ray_start, tls], when: "'start' in rayherd_steps and tls_certificate is defined"}
    - {role: gcs_storage, tags: [start, ray_start, gcs_storage], when: "'start' in rayherd_steps and gcs_storage_place is defined"}
    - {role: standby, tags: [start, ray_start, standby], when: "'start' in rayherd_steps and standby_oldest_ray is defined"}
    - {role: forwarder, tags: [start, ray_start, forwarder], when: "'start' in rayherd_steps and forwarder_port is defined"}
    - {role: ray_start, tags: [start, ray_start], when: "'start' in rayherd_steps"}
    - {role: ray_sessions, tags: [start, ray_start, ray_sessions], when: "'start' in rayherd_steps and ray_sessions_keep is defined"}
    - {role: hooks, hooks_point: after_start, tags: [start, ray_start, after_start], when: "'after_start' in rayherd_hooks"}
    - {role: finish, tags: [always, finish], when: rayherd_steps | length > 0}

# rayherd runs the two plays side by side, and its workers then pause at wait_for_head.
- name: Bring the workers up
  hosts: rayherd_workers
  strategy: free
  gather_facts: false
  roles: *roles
