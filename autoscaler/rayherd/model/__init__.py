"""Frozen values that every other part shares. No I/O, and no imports from the rest."""
