"""Errors, settings, paths, text, locks and waiting."""
