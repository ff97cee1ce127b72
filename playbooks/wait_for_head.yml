# Waits for the result of the head's job: an open port could still be the old head's.
- name: Wait for the head
  ansible.builtin.raw: "{{ rayherd_local }} wait_for_head"
  delegate_to: rayherd_controller
  changed_when: false
