"""Agent profiles, their providers, and what each can do."""
