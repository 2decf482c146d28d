"""The headless transport: one `ak run` in a worktree of its own."""
