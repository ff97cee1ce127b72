"""What hosts should have: the operator's files, their hashes, and snapshots of them."""
