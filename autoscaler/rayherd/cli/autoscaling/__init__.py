"""Scale and repair it automatically."""
