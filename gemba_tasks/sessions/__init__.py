"""One live agent, and its lifecycle."""
