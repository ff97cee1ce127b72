---
- name: Run the initialization commands
  rayherd_commands:
    step: initialization
    commands: "{{ rayherd_initialization_commands }}"
    on_host: true
    new_login: true  # So that a group which one command joins counts in the next.
    env: "{{ rayherd_environment | combine(setup_extra_environment) }}"
    secrets: "{{ rayherd_secrets }}"
    invalidates: setup
