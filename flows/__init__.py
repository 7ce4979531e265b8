"""Gemba's Prefect flows, one a file."""
