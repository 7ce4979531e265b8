"""Readiness, pushing, and pull requests on forges."""
