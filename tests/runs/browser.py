"""Headless Chromium that can reach one loopback server and nothing else."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import tools

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 90_000


@contextmanager
def chromium():
    path = shutil.which("chromium-browser") or tools.require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def page_for(browser, url, width=1280, height=900):
    """A page with no login yet. A request for anything but `url` is stopped, and is an error."""
    context = browser.new_context(viewport={"width": width, "height": height})
    context.set_default_timeout(PATIENCE_MS)
    strays = []

    def stop(route):
        strays.append(route.request.url)
        route.abort()

    context.route(re.compile(f"^(?!file:|{re.escape(url)}/)"), stop)
    try:
        yield context.new_page()
    finally:
        context.close()
    assert not strays
