"""The hub's process: its configuration, lock, log and listeners."""
