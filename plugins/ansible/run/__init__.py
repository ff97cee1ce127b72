"""Changing hosts: a job, its batches, and their runs of Ansible."""
