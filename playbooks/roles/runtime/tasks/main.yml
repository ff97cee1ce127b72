---
- name: Check that the runtime fits this host
  rayherd_shell:
    script: "{{ lookup('ansible.builtin.file', 'check_host.sh') }}"
    variables:
      step: runtime
      versions: "{{ runtime_folder }}"
      architectures: "{{ runtime_archives | list }}"
      oldest_glibc: "{{ runtime_glibc }}"
  register: runtime_host
  check_mode: false
  no_log: false

- name: Send the runtime
  runtime_stream:
    src: "{{ runtime_archive }}"
    relayed: "{{ rayherd_relayed.get(runtime_archive, '') }}"
    script: "{{ lookup('ansible.builtin.file', 'unpack.sh') }}"
    arguments: ["{{ runtime_folder }}", "{{ runtime_version }}", "{{ rayherd_node.folder }}"]
  when: runtime_version not in runtime_host.findings.versions.split()
  no_log: false

- name: Switch to the runtime, and remove old ones
  rayherd_shell:
    step: runtime
    script: "{{ lookup('ansible.builtin.file', 'switch.sh') }}"
    variables:
      versions: "{{ runtime_folder }}"
      version: "{{ runtime_version }}"
      keep: "{{ runtime_keep }}"
      activation: "{{ lookup('ansible.builtin.template', 'activate.sh.j2') }}"
  no_log: false
