"""Commits on their way between the controller and a host that has repositories of its own."""
