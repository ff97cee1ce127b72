---
services_has_store: "{{ services_settings.tools != '' }}"
services_has_controller: "{{ services_settings.controller != '' }}"
services_has_tls: "{{ tls_certificate is defined }}"

# Whoever has the token could take the whole cluster anyway. Without one, the cluster is open.
services_password: "{{ rayherd_token or 'open' }}"

# The folder "controller" is its home.
services_controller_data: "controller/.local/share/rayherd/{{ rayherd_node.mark | dirname }}"

services_credentials: "{{ services_token + (services_authority if tls_authority_key is defined else []) }}"
services_token:
  - {dest: token, content: "{{ rayherd_token }}", secret: true}
services_authority:
  - {dest: authority.crt, src: "{{ tls_ca_certificate }}"}
  - {dest: authority.key, src: "{{ tls_authority_key }}", secret: true}
  - {dest: authority.id, content: "{{ tls_authority_id }}\n"}

services_store_files: "{{ services_store_settings + (services_store_certificates if services_has_tls else []) }}"
services_store_settings:
  - {dest: services/valkey.conf, template: valkey.conf.j2, secret: true}
  - {dest: services/password, content: "{{ services_password }}", secret: true}
services_store_certificates:
  - {dest: services/ca.crt, src: "{{ tls_ca_certificate }}"}
  - {dest: services/store.crt, src: "{{ tls_certificate }}"}
  - {dest: services/store.key, src: "{{ tls_key }}", secret: true}
