"""Customize and extend."""
