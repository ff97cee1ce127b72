# A host counts as done only once this has run.
- name: Record what was done
  ansible.builtin.raw: "{{ rayherd_run }} finish"
  changed_when: true
