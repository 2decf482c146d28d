"""Reaching a host over SSH."""
