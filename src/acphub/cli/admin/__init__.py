"""The commands that run the hub and say who may reach it."""
