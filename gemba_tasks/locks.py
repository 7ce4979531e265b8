"""File locks for the commands that must start quickly; importing `filelock` takes 40 ms."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class _Held(threading.local):
    def __init__(self) -> None:
        self.paths: set[Path] = set()


_held = _Held()


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Exclude other threads and processes, and yield whether the lock was had. It nests."""
    if path in _held.paths:
        yield True
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            _held.paths.add(path)
        except BlockingIOError:
            pass
        yield path in _held.paths
    finally:
        _held.paths.discard(path)
        os.close(descriptor)
