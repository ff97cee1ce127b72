---
- name: Check that the head can be reached
  ray_start_route:
    address: "{{ rayherd_head_ip }}"
    port: "{{ rayherd_head_port }}"
  when: not rayherd_is_head and rayherd_head_port != ''
  tags: [route]

- name: Stop the earlier Ray
  rayherd_processes:
    state: stopped
    scope: host
    stop_commands: "{{ rayherd_stop_commands }}"
    grace: "{{ 1 if rayherd_is_head else 5 }}"  # A head's raylet has no one to take leave of.
    take_over: "{{ rayherd_take_over }}"
    env: "{{ rayherd_environment }}"
    secrets: "{{ rayherd_secrets }}"

- name: Write Ray's environment
  rayherd_file:
    files:
      - {dest: ray.env, template: ray.env.j2}
      - {dest: token, content: "{{ rayherd_token }}", secret: true}
      - {dest: env.d/auth.sh, template: auth.sh.j2}
      - {dest: start.d/ray_start.sh, template: start.sh.j2}
      - {dest: activate, template: activate.sh.j2}
      - {dest: ../activate, template: cluster_activate.sh.j2}
    absent: "{{ ['down'] + rayherd_unused_files }}"

- name: Start Ray
  block:
    - name: Run the start commands
      rayherd_commands: &start
        step: start
        commands: "{{ rayherd_start_commands }}"
        env_file: ray.env
        env: "{{ rayherd_environment }}"
        secrets: "{{ rayherd_secrets }}"
        starts_ray: {head: "{{ rayherd_head_ip }}", port: "{{ rayherd_head_port or rayherd_gcs_port }}"}
  rescue:
    - name: Replace the GCS's store, or else fail
      ansible.builtin.include_role: {name: gcs_storage, tasks_from: replace}

    - name: Run the start commands with the new store
      rayherd_commands: *start
