"""Spreading work over several hosts."""
