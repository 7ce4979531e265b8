"""File locks for the commands that must start quickly; importing `filelock` takes 40 ms."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path


class Lock(StrEnum):
    """Every lock's file, outermost first. Whoever holds one waits only for those below it.

    A lock lies in the folder of what it guards: a session's, a project's, the store's or the
    service's. The ledger's transaction comes after them all.
    """

    SERVICE = "service.lock"
    NOTICES = "notices.lock"
    SESSION_GUARD = "lease-guard.lock"
    EPIC_RUN = "epics/{}.run.lock"
    SESSION_RUN = "run.lock"
    WALK = "walk.lock"
    NIGHTLY = "nightly.lock"
    RESTORE = "restore.lock"
    EPIC_START = "epics/{}.start.lock"
    EPIC_PLACEMENT = "epics/{}.place.lock"
    WORKTREE = "worktree.lock"
    CLAIM = "claims/{}.lock"
    AHEAD = "claims/{}.ahead.lock"
    EPIC_MERGE = "epics/{}.merge.lock"
    CHECK = "check.lock"
    TICKET = "claims/{}.ticket.lock"
    CONTROL = "steering.lock"
    SERVICE_START = "start.lock"
    SLOTS = "slots.lock"
    SPARE = "{}.spare.lock"
    TURN_CHECKPOINT = "checkpoint.lock"
    SYNC = "sync.lock"
    STORE_TIDY = "locks/tidy"
    STORE_OBJECTS = "locks/objects"
    STORE_SCAN = "locks/{}"
    STORE_CREATION = "checkpoints.lock"
    WORKTREE_LIST = "worktrees.lock"
    CONTAINER_GIT = "./sync.lock"
    BEADS = "beads.lock"
    APPROVALS = "approvals.lock"
    PORTS = "ports.lock"
    TMUX_SOCKET = "{}.lock"
    MIGRATION = "ledger.lock"

    def of(self, name: str) -> str:
        """Return the file of the lock on one bead, epic or worktree."""
        return self.value.format(name)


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
    """Take a lock that does not nest. The kernel frees it when its holder dies."""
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
