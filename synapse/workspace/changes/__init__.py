"""What runs changed: undo records, undo itself, and worktrees."""
