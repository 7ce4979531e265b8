"""Real parts for tests: repositories, the CLI, servers and tools."""
