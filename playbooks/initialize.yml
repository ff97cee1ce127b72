# Each command gets a new login, so that a group joined in one counts in the next.
- name: Run the initialization commands
  ansible.builtin.raw: "{{ rayherd_run }} initialize {{ item }}"
  changed_when: true
  no_log: false
  loop: "{{ range(1, rayherd_initialization_count + 1) | list }}"
  loop_control:
    break_when: rayherd_initialized is failed
  register: rayherd_initialized
  vars:
    ansible_become: false
    ansible_ssh_args: "{{ rayherd_unshared_ssh_args }}"

- name: Log in anew
  ansible.builtin.raw: "{{ rayherd_local }} reconnect"
  delegate_to: rayherd_controller
  changed_when: false
  no_log: false
