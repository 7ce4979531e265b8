"""Progress of slow work, for whoever is waiting on it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from gemba_tasks.core.text import count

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


class Tally:
    """Reports a running count once a second, so quick work says nothing."""

    def __init__(self, verb: str, noun: str = "file") -> None:
        self._verb, self._noun = verb, noun
        self._done = 0
        self._due = time.monotonic() + 1

    def add(self, more: int = 1) -> None:
        self._done += more
        if time.monotonic() > self._due:
            report(f"{self._verb} {count(self._done, self._noun)} so far")
            self._due = time.monotonic() + 1
