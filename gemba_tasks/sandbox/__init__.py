"""What a command may touch: one policy, and its translation for each sandbox."""
