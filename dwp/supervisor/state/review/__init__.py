"""Whose turn it is to review work that has passed its checks."""
