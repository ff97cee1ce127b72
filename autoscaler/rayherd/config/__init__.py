"""From the cluster file to a spec."""
