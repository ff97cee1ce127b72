"""The hashes that earlier releases left on hosts, so that an upgrade restarts nothing."""
