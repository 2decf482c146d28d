"""`dwpd init`: work the repository out, show the changes, try them, and save those that work."""

from dwp.cli.dwpd.init.command import ensure_set_up

__all__ = ["ensure_set_up"]
