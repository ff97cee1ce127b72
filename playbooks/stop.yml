---
- name: Take the hosts down
  hosts: rayherd_head:rayherd_workers
  strategy: free
  gather_facts: false
  vars:
    rayherd_steps: [stop]
  roles:
    - {role: hooks, hooks_point: before_stop, tags: [stop, ray_stop, before_stop], when: "'before_stop' in rayherd_hooks"}
    - {role: ray_stop, tags: [stop, ray_stop]}
    - {role: hooks, hooks_point: after_stop, tags: [stop, ray_stop, after_stop], when: "'after_stop' in rayherd_hooks"}
    - {role: finish, tags: [always, finish]}
