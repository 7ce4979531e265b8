"""Checks of the machine and the project, each with its fix."""
