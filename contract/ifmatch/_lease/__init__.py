"""Leases: one holder at a time, with a fencing token."""
