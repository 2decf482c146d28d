"""The commands that make a task of a person's words."""
