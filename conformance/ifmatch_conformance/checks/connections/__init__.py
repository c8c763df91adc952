"""Checks of what a driver does with its connections to a server. Most put a relay between the two."""
