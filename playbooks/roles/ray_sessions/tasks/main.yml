---
- name: Remove the folders of old Ray sessions
  ray_sessions_prune:
    keep: "{{ ray_sessions_keep }}"
