"""Finding out why hosts cannot form a cluster: look, then judge."""
