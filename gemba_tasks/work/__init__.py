"""One bead, from its claim to its landing."""
