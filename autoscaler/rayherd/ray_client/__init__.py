"""Talking to a running Ray: its GCS, its dashboard and its token."""
