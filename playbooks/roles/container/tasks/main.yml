---
- name: Start the container
  container_run:
    image: "{{ rayherd_container.image }}"
    digest: "{{ rayherd_container.digest }}"
    pull: "{{ rayherd_container.pull }}"
    run_options: "{{ rayherd_container.run_options }}"
    mounts: "{{ rayherd_mounts }}"
    volumes: "{{ rayherd_container.volumes }}"
    shm_percent: "{{ container_shm_percent if rayherd_container.size_shm else 0 }}"
    shm_max_kb: "{{ container_shm_max_kb }}"
    detect_gpus: "{{ rayherd_container.detect_gpus }}"
    settings: "{{ rayherd_container.settings_hash }}"
    may_replace: "{{ 'start' in rayherd_steps }}"
    take_over: "{{ rayherd_take_over }}"
