# From the head to the controller, once for the job, and on to this worker.
- name: Copy the head's synced files
  ansible.builtin.raw: "{{ rayherd_local }} synced_files"
  delegate_to: rayherd_controller
  changed_when: true
  no_log: false
