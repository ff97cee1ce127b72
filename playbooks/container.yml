# Replaces the container if its image or its options have changed.
- name: Start the container
  ansible.builtin.raw: "{{ rayherd_run }} container"
  changed_when: true
  no_log: false
  vars:
    ansible_become: false
  when: rayherd_has_container
