"""Keeping secrets out of all that leaves this machine."""
