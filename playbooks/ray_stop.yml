# Unlike `ray stop`, this ends only what this node's start commands left running.
- name: Stop Ray
  ansible.builtin.raw: "{{ rayherd_run }} stop"
  changed_when: true
  no_log: false
  vars:
    ansible_become: false
