"""Answering an agent's permission requests by policy. No I/O."""
