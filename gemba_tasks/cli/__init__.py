"""The gemba command."""
