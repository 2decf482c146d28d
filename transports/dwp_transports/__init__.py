"""Runs an agent on a machine. Knows nothing of plans or journals."""
