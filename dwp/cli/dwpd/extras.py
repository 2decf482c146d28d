"""The optional libraries that some commands need."""

from importlib.util import find_spec

from dwp.errors import DwpError

_MODULES = {"mcp": ["mcp"], "metrics": ["prometheus_client"], "web": ["starlette", "uvicorn", "pygments"]}


def require_extra(extra: str, *, needed_by: str) -> None:
    for name in _MODULES[extra]:
        if not find_spec(name):
            raise DwpError(
                f"{needed_by} needs the package {name}, which is missing", remedy=f"install dwpd[{extra}]"
            )
