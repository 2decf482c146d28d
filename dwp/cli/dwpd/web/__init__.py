"""`dwpd web`: a live page over the event feed and the commands' own operations. It keeps no state."""

from importlib.util import find_spec

from dwp.errors import DwpError


def require_libraries() -> None:
    """Call this before importing any other module of the package."""
    for name in "starlette", "uvicorn", "pygments":
        if not find_spec(name):
            raise DwpError(
                f"the live page needs the package {name}, which is missing", remedy="install dwpd[web]"
            )
