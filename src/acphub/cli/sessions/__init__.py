"""The commands that start, list, follow and steer sessions."""
