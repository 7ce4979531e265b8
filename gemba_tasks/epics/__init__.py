"""Scheduling an epic's beads."""
