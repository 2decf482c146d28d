"""Undoing a task that has landed."""
