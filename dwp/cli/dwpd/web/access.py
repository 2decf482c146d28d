"""Who may use the page. Every request passes through `Guard`.

A printed address has a token, which the browser trades for a cookie, so that no link holds the token.
A browser sends a host's cookies to all of its ports, and so to any server that an agent starts there.
The cookie is therefore confined to a random path, below which the whole page lies. The owner and the
reader each have a path of their own, so one browser can show both views.
"""

import re
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dwp.cli.dwpd.web.problems import problem
from dwp.errors import DwpError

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

# The near end of an SSH tunnel may have any port.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
_ORIGIN = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Key:
    """What lets one kind of visitor in."""

    name: str = field(default_factory=lambda: secrets.token_hex(12), repr=False)
    """It names the path and the cookie. Another port's page cannot guess it, so cannot replace the cookie."""
    token: str = field(default_factory=secrets.token_urlsafe, repr=False)

    @property
    def root(self) -> str:
        return f"/{self.name}"

    def address(self, origin: str) -> str:
        return f"{origin}{self.root}/?token={self.token}"


@dataclass(frozen=True)
class Access:
    proxies: list[str]
    """The origins at which reverse proxies show the page."""
    owner: Key = field(default_factory=Key)
    reader: Key = field(default_factory=Key)

    def origin_of(self, host: str) -> str | None:
        """None for a host that is not ours, such as another site's name that was pointed at loopback."""
        for origin in self.proxies:
            scheme, _, name = origin.partition("://")
            if host in (name, f"{name}:{_USUAL_PORTS[scheme]}"):
                return origin
        return f"http://{host}" if _LOOPBACK.fullmatch(host) else None

    def key_of(self, path: str) -> Key | None:
        name = path.removeprefix("/").partition("/")[0]
        return next((key for key in (self.owner, self.reader) if _matches(name, key.name)), None)


def parse_origin(url: str) -> str:
    """Spell it as a browser does in the header `Origin`."""
    found = _ORIGIN.fullmatch(url.lower())
    if not found or not 0 < (port := int(found[3] or _USUAL_PORTS[found[1]])) < 2**16:
        raise DwpError(
            f"--origin {url!r:.80} is not an origin",
            remedy="give a scheme and a host with no path, such as https://dwpd.example.com",
        )
    return f"{found[1]}://{found[2]}" + ("" if port == _USUAL_PORTS[found[1]] else f":{port}")


class Guard:
    """Lets a request through with `is_owner` and `root` set in `request.state`, or refuses it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await self._answerer(Request(scope))(scope, receive, send_with_headers)

    def _answerer(self, request: Request) -> ASGIApp:
        access, is_read = self._access, request.method in ("GET", "HEAD")
        if (origin := access.origin_of(request.headers.get("host", "").lower())) is None:
            return _refusal(request, "This host name is not known. Name it with `dwpd web --origin`.")
        if request.headers.get("origin", origin if is_read else None) != origin:
            return _refusal(request, "This request comes from another site, or a proxy changed its `Host`.")
        key, offered = access.key_of(request.scope["path"]), request.query_params.get("token")
        if not (key and _matches(offered or request.cookies.get(key.name, ""), key.token)):
            return _refusal(request, "Open the address that `dwpd web` printed. It changes at each start.")
        if not (is_read or key is access.owner):
            return _refusal(request, "This view is read-only.")
        scheme = origin.partition(":")[0]
        if offered:
            response = RedirectResponse(f"{key.root}/", status_code=303)
            response.set_cookie(key.name, key.token, path=key.root, httponly=True, secure=scheme == "https")
            return response
        request.state.is_owner, request.state.root = key is access.owner, key.root
        # The router finds its routes below `root_path`, and builds its redirects with `scheme`.
        request.scope.update(root_path=key.root, scheme=scheme)
        return self._app


def _matches(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _refusal(request: Request, reason: str) -> Response:
    return problem(request, 403, "No access", reason)
