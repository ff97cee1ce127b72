---
# rayherd does the same before it starts Ansible, and puts the results in the inventory.
- name: Read the host's stamps and processes
  rayherd_facts:
  register: node_facts

- name: Choose the phases that are due  # noqa: var-naming[no-role-prefix] - all roles read these
  ansible.builtin.set_fact:
    rayherd_steps: "{{ node_is_due | dict2items | selectattr('value') | map(attribute='key') }}"
    rayherd_home: "{{ node_has.home }}"
    rayherd_hostname: "{{ node_has.hostname }}"
    rayherd_wanted: "{{ rayherd_wanted | combine({'synced_files': node_head_checksum}) }}"

- name: Leave another cluster's Ray alone
  ansible.builtin.fail:
    msg: >-
      This host runs a Ray that is not this cluster's. Stop that one, end it with
      -e rayherd_take_over=true, or set share_hosts.
  when:
    - "'start' in rayherd_steps and 'foreign_ray' in node_has"
    - not (rayherd_take_over | bool or rayherd_share_hosts)
