"""Lands work through pull requests: pushes it, follows the forge, and passes on what comes back."""
