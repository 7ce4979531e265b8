"""Claude Code, observed through its hooks."""
