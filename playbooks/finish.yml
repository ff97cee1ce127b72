# A host counts as done only once this has run. A stock last phase does it in passing.
- name: Record what was done
  ansible.builtin.raw: "{{ rayherd_run }} finish"
  changed_when: true
  no_log: false
  vars:
    ansible_become: false
