"""Saying why a request failed: as a page to a person, and as plain text to a script."""

import base64
import hashlib
from http import HTTPStatus

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from dwp.cli.dwpd.web.rendering import render
from dwp.cli.terminal import inert

RETRY_S = 3

# A visitor without a token cannot fetch a style sheet, so this one is in the page.
_STYLE = (
    ":root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif; }"
    "main { max-width: 32rem; margin: 18vh auto 0; padding: 0 1rem; overflow-wrap: anywhere; }"
    "h1 { margin: 0; font-size: 1.4rem; } small { opacity: .7; }"
    "p::first-letter { text-transform: uppercase; }"
)
_STYLE_DIGEST = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_DIGEST}'; base-uri 'none'; frame-ancestors 'none'"


def problem(request: Request, status: int, title: str, reason: str) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(inert(reason), status)
    root = getattr(request.state, "root", None)  # Only a visitor who was let in has one.
    html = render("problem.html", title=title, reason=reason, root=root, style=Markup(_STYLE))
    return HTMLResponse(html, status, {"Content-Security-Policy": _POLICY})


def refused(request: Request, error: Exception) -> Response:
    """The cause may pass, so a browser that shows this as a page tries again."""
    response = problem(request, 409, "This cannot be shown now", str(error))
    response.headers["Refresh"] = str(RETRY_S)
    return response


def not_found(request: Request, error: Exception) -> Response:
    detail = getattr(error, "detail", None)  # The router's own is only the phrase.
    reason = "There is no page at this address." if detail in (None, HTTPStatus.NOT_FOUND.phrase) else detail
    return problem(request, 404, "Not found", str(reason))
