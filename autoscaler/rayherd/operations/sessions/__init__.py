"""Commands, shells and copies on a running cluster's nodes."""
