# raw needs no Python on the host and costs one SSH round trip for all the commands.
# As a variable, ansible_become outranks an inventory's: the commands run as the login user.
# rayherd reads each result, so no_log is off even if ansible.cfg has it on.
- name: Run the setup commands
  ansible.builtin.raw: "{{ rayherd_run }} setup {{ 'start' if rayherd_go_ahead is exists else '' }}"
  changed_when: true
  no_log: false
  register: rayherd_set_up
  # Small mounts take less time than a task of their own. If the copy fails, so does this task.
  when: not rayherd_copies_first or lookup('pipe', rayherd_local ~ ' logged_mounts') == 'copied'
  vars:
    ansible_become: false
