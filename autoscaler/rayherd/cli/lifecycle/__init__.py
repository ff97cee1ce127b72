"""Start and stop a cluster."""
