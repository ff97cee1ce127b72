---
- name: Start Ray
  rayherd_shell:
    step: start
    templates: [ray.env.j2, start.sh.j2, activate.sh.j2, cluster_activate.sh.j2]
    script: |
      source "$folder/start.sh"
      # If rayherd knows that no task follows, this saves the one that records what was done.
      {{ 'finish' if rayherd_start_is_last else '' }}
    variables:
      token: "{{ rayherd_token }}"
      stop_commands: "{{ rayherd_stop_commands }}"
    env: "{{ rayherd_environment }}"
    secrets: "{{ rayherd_secrets }}"
  no_log: false
