# Runs after a failure. The script must not stay, as it may hold secrets.
- name: Remove the script
  ansible.builtin.raw: "{{ rayherd_run }} abandon"
  changed_when: true
  no_log: false
  vars:
    ansible_become: false
