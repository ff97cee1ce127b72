# raw needs no Python on the host and costs one SSH round trip for all the commands.
# As a variable, ansible_become outranks an inventory's: the commands run as the login user.
- name: Run the setup commands
  ansible.builtin.raw: "{{ rayherd_run }} setup"
  changed_when: true
  vars:
    ansible_become: false
