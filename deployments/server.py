"""Prefect's own server, on the socket that the service hands it."""

import gc
import socket
import sys
from typing import Any

from .lifeline import exit_with_parent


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

    from .pages import with_pages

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
