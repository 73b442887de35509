"""Bytes to and from clients."""
