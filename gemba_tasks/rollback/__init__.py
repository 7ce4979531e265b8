"""Taking work back: planning a restore, and carrying it out."""
