"""What Gemba's flows drive, with a subpackage for each noun."""
