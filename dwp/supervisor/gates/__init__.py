"""Where and how checks run on a commit."""
