"""One pass, and the loops made of passes. Every command changes the cluster through these."""
