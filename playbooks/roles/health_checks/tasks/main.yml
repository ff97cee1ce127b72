---
# rayherd keeps a host that fails out of use.
- name: Check the host's health
  health_checks_run:
    checks: "{{ health_checks_calls }}"
    env: "{{ rayherd_environment }}"
