"""Where an agent works: making, setting up and removing worktrees."""
