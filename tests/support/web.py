"""Starting `dwpd web`, and visiting it."""

import json
import re

import httpx

from tests.support.tools import until


def start_web(project, *arguments):
    """Return the process, and the addresses that it printed."""
    server = project.spawn("web", "--json", *arguments)
    until(lambda: server.output.read_text().endswith("\n}\n") or server.poll() is not None)
    assert server.poll() is None, server.output.read_text()
    return server, json.loads(server.output.read_text())


def signed_in(address):
    """A client that has traded the token for a cookie. Its paths start at the overview."""
    cookies = dict(httpx.get(address, timeout=60).cookies)
    return httpx.Client(base_url=address.partition("?")[0], cookies=cookies, timeout=60)


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def version_of(response):
    return re.search(r'data-version="(\w+)"', response.text)[1]
