"""`dwpd web`: a live page over the event feed and the commands' own operations. It keeps no state."""

from dwp.cli.dwpd.extras import require_extra


def require_libraries() -> None:
    """Call this before importing any other module of the package."""
    require_extra("web", needed_by="the live page")
