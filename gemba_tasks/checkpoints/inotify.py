"""Knowing which folders have changed since the last scan, through Linux's inotify.

The kernel queues an event before the write that causes it returns, so reading the queue to its
end is the barrier: no thread, no polling and no cookie file in the worktree. Each watch fires
once, and the next scan of its folder sets it again. A folder without a live watch is scanned.
"""

import ctypes
import os
import re
import struct
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

# Modify, attrib, close-write, both moves, create, delete, delete-self and move-self.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_ONE_SHOT = 0x80000000
_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")
# ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, overlayfs, bcachefs. Others can change behind the kernel.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0xF2F52010, 0x2FC12FC1, 0x794C7630}
_LOCAL |= {0xCA451A4E}
_SHARED_MAPPING = re.compile(rb"^\S+ .w.s \S+ \S+ \S+ +(/.*)$", re.MULTILINE)

_lock = threading.Lock()
_watches: dict[Path, Watch] = {}
_owners: dict[int, tuple[Watch, str]] = {}


class Watch:
    """One worktree's watches. Its user holds that worktree's lock."""

    def __init__(self) -> None:
        self._mark: str | None = None
        self._overflowed = False
        self._changed: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._local: dict[int, bool] = {}

    def begin(self, mark: str | None) -> set[str] | None:
        """Start a scan, and return the folders that may have changed; None if any may have.

        `mark` names the scan that the caller starts from. It must be the last one watched.
        """
        with _lock:
            _drain()
            sure = mark is not None and mark == self._mark and not self._overflowed
            changed, self._changed = self._changed, set()
            self._mark, self._overflowed = None, False
        return changed if sure else None

    def finish(self, mark: str) -> None:
        self._mark = mark

    @property
    def mark(self) -> str | None:
        return self._mark

    def is_quiet_since(self, mark: str | None) -> bool:
        """Whether that scan was the last, and no folder can have changed since."""
        with _lock:
            _drain()
            return bool(mark) and mark == self._mark and not (self._changed or self._overflowed)

    def add(self, path: str, folder: int, device: int) -> None:
        """Watch a folder. Call it before reading the folder."""
        with _lock:
            queue, number = _queue(), -1
            room = path in self._numbers or len(_owners) < _allowance()
            if queue >= 0 and room and self._is_local(folder, device):
                address = f"/proc/self/fd/{folder}".encode()
                number = _libc().inotify_add_watch(queue, address, _mask())
            if number >= 0 and self._numbers.get(path) == number:
                return
            self._remove(path)
            if number < 0:
                self._changed.add(path)
                return
            _expire(number)  # The folder was moved here from another watched path.
            _owners[number] = (self, path)
            self._numbers[path] = number

    def rescan(self, path: str) -> None:
        """Scan this folder next time too, since it can change without an event."""
        with _lock:
            self._changed.add(path)

    def remove(self, path: str) -> None:
        with _lock:
            self._remove(path)

    def _remove(self, path: str) -> None:
        if (number := self._numbers.pop(path, None)) is not None:
            del _owners[number]
            _libc().inotify_rm_watch(_queue(), number)

    def _is_local(self, folder: int, device: int) -> bool:
        if device not in self._local:
            facts = (ctypes.c_long * 64)()
            known = _libc().fstatfs(folder, facts) == 0
            self._local[device] = known and facts[0] & 0xFFFFFFFF in _LOCAL
        return self._local[device]


def watch_of(worktree: Path) -> Watch:
    with _lock:
        return _watches.setdefault(worktree, Watch())


def is_watched(worktree: Path) -> bool:
    return worktree in _watches


def stop_watching(worktree: Path, *, moved_to: Path | None = None) -> None:
    with _lock:
        if not (watch := _watches.pop(worktree, None)):
            return
        if moved_to and moved_to not in _watches:
            _watches[moved_to] = watch
            return
        for path in list(watch._numbers):
            watch._remove(path)


def mapped_files(worktree: Path) -> set[str]:
    """Find the files that processes write through memory, with no event or new time."""
    found, prefix = set(), os.fsencode(worktree) + b"/"
    for process in os.listdir(b"/proc") if sys.platform == "linux" else ():
        with suppress(OSError):
            if process.isdigit() and (os.readlink(b"/proc/%b/cwd" % process) + b"/").startswith(
                prefix
            ):
                with open(b"/proc/%b/maps" % process, "rb") as maps:
                    found.update(_SHARED_MAPPING.findall(maps.read()))
    return {os.fsdecode(path[len(prefix) :]) for path in found if path.startswith(prefix)}


def _drain() -> None:
    with suppress(BlockingIOError):
        while _queue() >= 0:
            events, start = os.read(_queue(), 1 << 16), 0
            while start < len(events):
                number, mask, _, length = _EVENT.unpack_from(events, start)
                start += _EVENT.size + length
                if mask & _OVERFLOW:
                    for watch in _watches.values():
                        watch._overflowed = True
                _expire(number)


def _expire(number: int) -> None:
    if owner := _owners.pop(number, None):
        watch, path = owner
        del watch._numbers[path]
        watch._changed.add(path)


def _mask() -> ctypes.c_uint32:
    return ctypes.c_uint32(_CHANGES | _ONE_SHOT)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _queue() -> int:
    """Open one queue for all worktrees, since a user gets only 128. Negative if there is none."""
    if sys.platform != "linux":
        return -1
    return int(_libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


@cache
def _allowance() -> int:
    """Return how many watches to use: half of the user's, since editors need the rest."""
    with suppress(OSError):
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
    return 0
