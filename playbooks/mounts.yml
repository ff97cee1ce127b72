# rsync runs on the controller, over the SSH connection that the other tasks share.
- name: Copy the file mounts
  ansible.builtin.raw: "{{ rayherd_local }} mounts"
  delegate_to: rayherd_controller
  changed_when: true
  no_log: false
