---
- name: Give the node its certificate
  rayherd_shell:
    step: tls
    script: "{{ lookup('ansible.builtin.file', 'install_certificate.sh') }}"
    variables:
      authority: "{{ lookup('ansible.builtin.file', tls_ca_certificate) }}"
      certificate: "{{ lookup('ansible.builtin.file', tls_certificate) }}"
      key: "{{ lookup('ansible.builtin.file', tls_key) }}"
      authority_files: "{{ query('ansible.builtin.file', *tls_authority_files) }}"
      authority_id: "{{ tls_authority_id }}"
      expires: "{{ tls_expires }}"
  no_log: false
