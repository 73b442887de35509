"""Clients: their connections, their cursors into journals, and what each is sent."""
