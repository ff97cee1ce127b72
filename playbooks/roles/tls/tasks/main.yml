---
- name: Install the node's certificate, and turn TLS on
  rayherd_file:
    files:
      - {dest: tls/ca.crt, src: "{{ tls_ca_certificate }}"}
      - {dest: tls/node.crt, src: "{{ tls_certificate }}"}
      - {dest: tls/node.key, src: "{{ tls_key }}", secret: true}
      - {dest: env.d/tls.sh, template: tls.sh.j2}
    invalidates: start

- name: Keep the generated CA on the head, so that any controller can add a node
  rayherd_file:
    files:
      - {dest: authority.crt, src: "{{ tls_ca_certificate }}"}
      - {dest: authority.key, src: "{{ tls_authority_key }}", secret: true}
      - {dest: authority.id, content: "{{ tls_authority_id }}\n"}
  when: tls_authority_key is defined
  tags: [tls_authority]
