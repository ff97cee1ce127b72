"""Reaching hosts: OpenSSH, and the scripts that run there."""
