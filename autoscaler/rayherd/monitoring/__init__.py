"""A pass as JSON and as metrics."""
