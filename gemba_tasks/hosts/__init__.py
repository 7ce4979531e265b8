"""Tickets and leases, by which several hosts share an epic."""
