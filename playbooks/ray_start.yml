# Ends this node's old processes, writes the auth token and runs the start commands.
- name: Start Ray
  ansible.builtin.raw: "{{ rayherd_run }} start"
  changed_when: true
  no_log: false
  vars:
    ansible_become: false
