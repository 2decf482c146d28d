"""Running checks, and telling whether an earlier run still counts."""
