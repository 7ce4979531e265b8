"""Running all the beads of an epic."""
