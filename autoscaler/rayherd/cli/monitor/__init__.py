"""Monitor it."""
