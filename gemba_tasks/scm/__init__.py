"""Git: commits, branches, worktrees and remotes."""
