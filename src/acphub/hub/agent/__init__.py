"""Agent processes: starting them, talking to them, and sorting what they write."""
