# raw needs no Python on the host and costs one SSH round trip for all the commands.
- name: Run the setup commands
  ansible.builtin.raw: "{{ rayherd_run }} setup"
  changed_when: true
