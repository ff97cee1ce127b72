"""Working with Ansible as a program: its settings, inventories and playbooks."""
