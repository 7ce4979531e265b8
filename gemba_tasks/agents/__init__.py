"""The providers, and the controls that work through them."""
