"""Decisions made from a plan's records."""
