---
- name: Find this host's address on the network
  network_address:
    network: "{{ network_selector }}"
  register: network_host

- name: Tell Ray, NCCL, Gloo and vLLM to use that address
  rayherd_file:
    dest: env.d/network.sh
    template: network.sh.j2
