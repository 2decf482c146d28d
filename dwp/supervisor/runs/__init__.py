"""Watching agents while they run, and collecting their work when they end."""
