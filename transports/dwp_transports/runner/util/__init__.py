"""Plumbing that knows nothing of runs. The controller uses it too."""
