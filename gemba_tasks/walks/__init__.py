"""The resumable morning review."""
