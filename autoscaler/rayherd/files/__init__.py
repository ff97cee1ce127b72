"""Files on the controller: reading them, writing them privately, and where they are."""
