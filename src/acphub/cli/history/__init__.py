"""The commands that import, search, add up and export history."""
