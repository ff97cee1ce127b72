"""The built-in plugins. Each uses `rayherd.api` and nothing else of rayherd."""
