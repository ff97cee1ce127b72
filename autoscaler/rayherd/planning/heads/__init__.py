"""What runs beside the head: its standbys, the controller in the cluster, and users' keys."""
