"""One agent's work on one bead."""
