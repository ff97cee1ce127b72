"""Run your work on it."""
