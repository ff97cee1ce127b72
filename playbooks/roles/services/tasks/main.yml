---
- name: Send the programs that the host lacks
  runtime_unpack:
    src: "{{ item.archive }}"
    base: "{{ item.base }}"
    kilobytes: "{{ item.kilobytes }}"
    versions: "{{ item.folder }}"
    version: "{{ item.version }}"
    is_in_use: false
  loop: "{{ services_programs }}"

- name: Give it the cluster's token and CA, with which it could start the head
  rayherd_file:
    files: "{{ services_credentials }}"
    absent: [down]
  when: services_has_store or services_has_controller

- name: Configure the replicated store
  rayherd_file:
    files: "{{ services_store_files }}"
  when: services_has_store
  register: services_store

- name: Give the controller its key, the hosts' addresses and the declared secrets
  rayherd_file:
    files:
      - {dest: "{{ services_controller_data }}/controller.key", src: "{{ services_key }}", secret: true}
      - {dest: "{{ services_controller_data }}/ssh_config", content: "{{ services_ssh_config }}"}
      - {dest: "{{ services_controller_data }}/known_hosts", content: "{{ services_known_hosts }}"}
      - {dest: "{{ services_controller_data }}/secrets.json", template: secrets.json.j2, secret: true}
  when: services_has_controller

- name: Keep the store and the controller running
  services_keeper:
    settings: "{{ services_settings }}"
    restart_store: "{{ services_store is changed }}"

- name: Admit the listed users, and no others
  services_users:
    users: "{{ services_users }}"
    ports: "{{ services_ports }}"
    members: "{{ services_member_addresses }}"

- name: Note what is installed
  rayherd_file:
    dest: services.stamp
    content: "{{ services_hash }}\n"
