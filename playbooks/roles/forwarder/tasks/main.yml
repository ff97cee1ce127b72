---
- name: Send socat, unless the host has it
  runtime_unpack:
    src: "{{ item.archive }}"
    kilobytes: "{{ item.kilobytes }}"
    versions: "{{ item.folder }}"
    version: "{{ item.version }}"
    is_in_use: false
  loop: "{{ forwarder_programs }}"

- name: Have the node reach the head through a forwarder, which can follow it
  rayherd_file:
    files:
      - {dest: forwarder/target, content: "{{ ('[%s]' if ':' in rayherd_head_ip else '%s') | format(rayherd_head_ip) }}"}
      - {dest: forwarder/run.sh, template: run.sh.j2}
      - {dest: start.d/forwarder.sh, template: start.sh.j2}
      - {dest: env.d/forwarder.sh, content: "export RAY_ADDRESS={{ forwarder_address }}:{{ forwarder_port }}\n"}
