"""Git worktrees of sessions: made, applied to the main checkout and removed."""
