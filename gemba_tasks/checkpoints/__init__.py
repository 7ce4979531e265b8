"""Exact snapshots of worktrees, and the store that keeps them."""
