"""Printing: text, tables, JSON and progress."""
