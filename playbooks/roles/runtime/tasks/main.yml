---
- name: Check that the runtime fits this host
  runtime_check:
    architectures: "{{ runtime_archives | list }}"
    glibc: "{{ runtime_glibc }}"
  register: runtime_host

- name: Send the runtime, unless the host has it
  runtime_unpack:
    src: "{{ runtime_sent.archive }}"
    base: "{{ runtime_sent.base }}"
    relayed: "{{ rayherd_relayed.get(runtime_sent.archive, '') }}"
    kilobytes: "{{ runtime_kilobytes | default(0) }}"
    versions: "{{ runtime_folder }}"
    version: "{{ runtime_version }}"

- name: Put the runtime first on the PATH
  rayherd_file:
    dest: env.d/runtime.sh
    template: activate.sh.j2
    invalidates: setup

- name: Remove old runtimes
  runtime_prune:
    versions: "{{ runtime_folder }}"
    version: "{{ runtime_version }}"
    keep: "{{ runtime_keep }}"
