"""Git, worktrees, readiness and forges."""
