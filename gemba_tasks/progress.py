"""Progress of slow work, for whoever is waiting on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
