# The script holds your commands and secrets, so it travels on standard input, which raw lacks.
- name: Send the host its script
  ansible.builtin.raw: "{{ rayherd_local }} prepare"
  delegate_to: rayherd_controller
  changed_when: true
