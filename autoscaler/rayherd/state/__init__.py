"""What the controller stores about a cluster."""
