"""Importing the agents' own transcripts, keeping them current, and resuming from them."""
