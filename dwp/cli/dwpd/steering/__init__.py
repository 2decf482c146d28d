"""The commands with which a person steers one task."""
