"""Exact snapshots of worktrees, and the way back to them."""
