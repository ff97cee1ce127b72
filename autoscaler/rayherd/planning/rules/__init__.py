"""Questions that several steps ask of a view. None of them decides anything."""
