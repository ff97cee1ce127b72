---
- name: Wait for the head
  wait_for_head:
    result_file: "{{ rayherd_head_result_file }}"
