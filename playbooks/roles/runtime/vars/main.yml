---
runtime_archive: "{{ runtime_archives[runtime_host.findings.architecture] }}"

# An archive is named by a hash of its contents.
runtime_version: "{{ runtime_archive | basename | replace('.tar.gz', '') }}"

# A host that has another version gets only the difference from it.
runtime_sent: "{{ runtime_difference | default({'archive': runtime_archive, 'base': ''}) }}"
