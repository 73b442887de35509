"""Peers' sessions on this hub: copying them, and passing calls to their owners."""
