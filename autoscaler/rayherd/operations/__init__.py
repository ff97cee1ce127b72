"""What the commands and the SDK do, with typed arguments."""
