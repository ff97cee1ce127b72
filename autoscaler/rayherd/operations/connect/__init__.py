"""Using a cluster from this machine: as its operator, or with a user's key."""
