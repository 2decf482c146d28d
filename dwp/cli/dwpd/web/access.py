"""Who may use the page. Every request passes through `Guard`.

The printed address has a token, which the browser trades for a cookie, so that no link holds a secret.
A browser sends a host's cookies to all of its ports, and so to any server that an agent starts there.
The cookie is therefore confined to a random path, below which the whole page lies.
"""

import secrets
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

COOKIE = "dwpd"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    origins: list[str]
    """Where browsers reach the page. The first is the one that is printed."""
    root: str = field(default_factory=lambda: f"/{secrets.token_urlsafe(12)}")
    owner_token: str = field(default_factory=secrets.token_urlsafe, repr=False)
    reader_token: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def address(self, token: str) -> str:
        return f"{self.origins[0]}{self.root}/?token={token}"


class Guard:
    """Lets a request through with `request.state.is_owner` set, or refuses it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await (self._instead(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _instead(self, request: Request) -> Response | None:
        """The answer to a request that does not reach the page."""
        access, is_read = self._access, request.method in ("GET", "HEAD")
        hosts = {urlsplit(each).netloc: each for each in access.origins}
        if (origin := hosts.get(request.headers.get("host", ""))) is None:
            return _refusal("This host name is not known. Name it with `dwpd web --origin`.")
        if request.headers.get("origin", origin if is_read else None) != origin:
            return _refusal("This request comes from another site.")
        token = request.query_params.get("token") or request.cookies.get(COOKIE, "")
        request.state.is_owner = _matches(token, access.owner_token)
        if not (request.state.is_owner or _matches(token, access.reader_token)):
            return _refusal("Open the address that `dwpd web` printed. It changes at each start.")
        if not (is_read or request.state.is_owner):
            return _refusal("This view is read-only.")
        if "token" not in request.query_params:
            return None
        response = RedirectResponse(f"{access.root}/", status_code=303)
        response.set_cookie(COOKIE, token, path=access.root, httponly=True, secure=origin.startswith("https"))
        return response


def _matches(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), token.encode())


def _refusal(reason: str) -> Response:
    return PlainTextResponse(reason, status_code=403)
