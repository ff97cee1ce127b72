"""Slow work, which detached processes do for a pass."""
