"""Where an SSH connection goes, as the setting `ssh` and a `ProxyJump` write it."""

import re
from typing import NamedTuple, Self

_USER = r"(?:ssh://)?(?:(?P<user>[^\s\0-][^\s\0]*)@)?"
_FORMS = (
    re.compile(_USER + r"(?P<host>\w[\w.+%-]*)(?::(?P<port>[0-9]{1,5}))?"),
    re.compile(_USER + r"\[(?P<host>[\w:][\w.:%-]*)\](?::(?P<port>[0-9]{1,5}))?"),
    re.compile(_USER + r"(?P<host>[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:%[\w.-]+)?)"),
)


class Address(NamedTuple):
    """What is None is left to the SSH configuration."""

    user: str | None
    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        for form in _FORMS:
            if match := form.fullmatch(text):
                digits = match.groupdict().get("port")
                port = int(digits) if digits else None
                if port is None or 0 < port < 1 << 16:
                    return cls(match["user"], match["host"], port)
        raise ValueError(f"{text!r} is not an SSH alias, user@host:port or user@[IPv6 address]:port")
