"""Logging a browser in, with the password in no process's arguments and no request line."""

import base64
import html
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from gemba_tasks.core.files import write_atomically
from gemba_tasks.service.endpoint import Endpoint, service_file

LOGIN_PATH = "/gemba-login"


def login_file(endpoint: Endpoint, url: str) -> Path:
    """A page that only the user can read. It leads to `url`, by way of the server's login page."""
    key = base64.b64encode((endpoint.auth or "").encode()).decode()
    fragment = urlencode({"key": key, "next": urlsplit(url).path})
    target = html.escape(f"{endpoint.url}{LOGIN_PATH}#{fragment}")
    page = (
        '<!doctype html><meta charset="utf-8"><title>Gemba</title>'
        f'<meta http-equiv="refresh" content="0;url={target}">'
        f'<a href="{target}">Open the Prefect UI</a>\n'
    )
    path = service_file("login.html")
    write_atomically(path, page.encode())
    return path
