"""Telling the user what needs them, on their desktop and wherever they have asked."""
