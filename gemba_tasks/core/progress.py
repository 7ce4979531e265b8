"""Progress of slow work, for whoever is waiting on it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("progress", default=None)


def report(message: str) -> None:
    """Tell the waiting terminal, and the run's log, what is happening."""
    if listener := _listener.get():
        listener(message)


@contextmanager
def reporting_to(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def if_slow(message: str) -> Iterator[None]:
    """Report `message` only if the work takes more than a second."""
    timer = threading.Timer(1, copy_context().run, [report, message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
