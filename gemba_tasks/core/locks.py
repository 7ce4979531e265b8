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
    with file_lock(path, wait=wait) as had:
        if had:
            _held.paths.add(path)
        try:
            yield had
        finally:
            _held.paths.discard(path)


@contextmanager
def file_lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """One that does not nest. The kernel frees it when its holder dies."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
            had = True
        except BlockingIOError:
            had = False
        yield had
    finally:
        os.close(descriptor)
