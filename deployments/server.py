"""Prefect's own server, on the socket that the service hands it.

Gemba adds one patch, a page that logs in, and a policy under which pages fetch nothing. These
reach beyond Prefect's public API, so tests/runs/test_prefect_internals.py holds each.
"""

import gc
import socket
import sys
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gemba_tasks.service.login import LOGIN_PATH

from .lifeline import exit_with_parent

# Artifacts are Markdown, whose images a browser would fetch from anywhere.
_POLICY = "img-src 'self' data: blob:; media-src 'self'; frame-src 'none'; frame-ancestors 'none'"
# A fragment is never sent to a server. The UI keeps its credential under this key.
_LOGIN = """\
<!doctype html><meta charset="utf-8"><title>Gemba</title>
<script type="module">
const given = new URLSearchParams(location.hash.slice(1));
history.replaceState(null, "", location.pathname);
const key = given.get("key"), next = given.get("next") ?? "";
const answer = await fetch("/api/admin/version", {headers: {Authorization: `Basic ${key}`}});
if (answer.ok) localStorage.setItem("prefect-password", key);
location.replace(next.startsWith("/v2/") ? next : "/v2/");
</script>
"""


def with_pages(app: Starlette) -> ASGIApp:
    app.router.routes.insert(0, Route(LOGIN_PATH, _login))

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        is_page = scope["type"] == "http" and not scope["path"].startswith("/api/")
        await app(scope, receive, send_with_policy if is_page else send)

    return guarded


async def _login(request: Request) -> HTMLResponse:
    return HTMLResponse(_LOGIN, headers={"Cache-Control": "no-store"})


def take_write_lock_at_once() -> None:
    """Begin every SQLite transaction as IMMEDIATE.

    Prefect reads and then writes in one deferred transaction, which SQLite fails at once if
    anyone else has written meanwhile. Unpatched, a burst of runs is answered with 503.
    """
    from prefect.server.database.configurations import AioSqliteConfiguration

    begin = AioSqliteConfiguration.begin_transaction

    def begin_immediate(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update=True)

    AioSqliteConfiguration.begin_transaction = begin_immediate  # type: ignore[method-assign]


def main() -> None:
    exit_with_parent()
    gc.disable()  # Collecting while the many models are built only slows the start.
    import uvicorn
    from prefect.server.api.server import create_app

    take_write_lock_at_once()
    app = with_pages(create_app(final=True))
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=2,
        timeout_keep_alive=75,
    )
    listener = socket.socket(fileno=int(sys.argv[1]))
    # Its connections inherit this; without it each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
