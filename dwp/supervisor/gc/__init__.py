"""Removing what finished runs have left behind."""
