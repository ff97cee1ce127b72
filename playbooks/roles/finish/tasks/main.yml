---
# A host counts as done only once this has run.
- name: Record what was done
  rayherd_facts:
    stamp: true
  register: finish_facts
