"""The real Chromium, on the page of a project."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.tools import missing_peer
from tests.support.web import start_web

SIZES = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 700}}
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
def addresses(project):
    """Start `dwpd web`, and give its addresses `owner` and `read_only`."""
    server, addresses = start_web(project)
    yield addresses
    assert "Traceback" not in server.output.read_text()


# Playwright's event loop would be in the way of the asynchronous tests that share this process.
@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium")):
        missing_peer("Chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def visit(chromium, addresses):
    """Open the overview. An error in a script, or a breach of the security policy, fails the test."""
    contexts, problems = [], []

    def visit(size="desktop", who="owner", **options):
        contexts.append(context := chromium.new_context(viewport=SIZES[size], **options))
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.goto(addresses[who])
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not problems
