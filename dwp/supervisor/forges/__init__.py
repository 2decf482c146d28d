"""Talks to the servers that host pull requests: GitHub and Gitea, behind one interface."""
