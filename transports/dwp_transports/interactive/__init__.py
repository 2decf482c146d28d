"""Delegates in Herdr panes. The runner drives Herdr, so little is left for the controller."""
