---
- name: Run the setup commands
  rayherd_commands:
    step: setup
    commands: "{{ rayherd_setup_commands }}"
    env: "{{ rayherd_environment | combine(setup_extra_environment) }}"
    secrets: "{{ rayherd_secrets }}"
    ignore: "{{ rayherd_unused_files }}"
    invalidates: setup
