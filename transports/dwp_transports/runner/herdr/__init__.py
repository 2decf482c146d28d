"""Runs in Herdr panes, where an agent shows its own interface and ends its task by a reply."""
