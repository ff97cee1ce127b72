"""Decisions. Pure functions: frozen values and the time go in, frozen values come out."""
