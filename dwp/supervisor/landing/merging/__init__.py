"""Merges work onto a tip, and settles the conflicts that need no agent."""
