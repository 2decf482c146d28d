"""From a ready task to a recorded launch."""
