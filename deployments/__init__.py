"""The table of deployments, and the local service that serves it."""
