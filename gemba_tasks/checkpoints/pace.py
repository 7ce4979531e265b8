import time

from gemba_tasks.core import progress
from gemba_tasks.core.text import count


class Pace:
    """Reports a running count once a second, so quick work says nothing."""

    def __init__(self, verb: str, noun: str = "file") -> None:
        self._verb, self._noun = verb, noun
        self._done = 0
        self._due = time.monotonic() + 1

    def add(self, more: int = 1) -> None:
        self._done += more
        if time.monotonic() > self._due:
            progress.report(f"{self._verb} {count(self._done, self._noun)} so far")
            self._due = time.monotonic() + 1
