"""Text for a terminal, and answers from one. No commands."""
