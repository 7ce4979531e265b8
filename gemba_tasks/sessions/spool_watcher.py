"""One thread that watches every waiting session's spool, so an idle session costs one `stat`."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gemba_tasks.ledger.sessions import Session

_TICK_SECONDS = 0.04
# File times are coarse, and a wake-up can come just before its commit, so a fresh one counts twice.
_FRESH_NANOSECONDS = 60_000_000


@dataclass(eq=False)
class _Watch:
    folder: str
    changed: threading.Event = field(default_factory=threading.Event)
    seen: int = 0


_watches: set[_Watch] = set()
_lock = threading.Lock()
_watcher: list[threading.Thread] = []


@contextmanager
def spool_changes(session: Session) -> Iterator[threading.Event]:
    """An event that is set whenever a report arrives, or someone changes the session."""
    watch = _Watch(str(session.spool))
    with _lock:
        _watches.add(watch)
        if not _watcher:
            _watcher.append(threading.Thread(target=_watch_all, name="spools", daemon=True))
            _watcher[0].start()
    try:
        yield watch.changed
    finally:
        with _lock:
            _watches.remove(watch)


def _watch_all() -> None:
    while True:
        time.sleep(_TICK_SECONDS)
        with _lock:
            if not (watches := list(_watches)):
                _watcher.clear()
                return
        now = time.time_ns()
        for watch in watches:
            try:
                modified = os.stat(watch.folder).st_mtime_ns
            except OSError:
                continue
            if modified != watch.seen or 0 <= now - modified < _FRESH_NANOSECONDS:
                watch.seen = modified
                watch.changed.set()
