"""A sample project and a scripted agent."""
