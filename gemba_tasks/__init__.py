"""What Gemba's flows drive, in the layers that docs/architecture.md shows."""
