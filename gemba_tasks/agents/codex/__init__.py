"""Codex, run by Gemba's own driver."""
