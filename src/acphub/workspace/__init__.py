"""What sessions do to files: checkpoints around each turn, undo, and git worktrees."""
