"""Reaching into a worktree without ever following a symlink or blocking on a pipe."""

import os
import stat
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gemba_tasks.checkpoints.objects import CHUNK, FileChanging, Objects
from gemba_tasks.checkpoints.trees import EXECUTABLE, FILE, SYMLINK, Entry
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import open_plain

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_SQLITE = b"SQLite format 3\0"
_BUSY_NANOSECONDS = 2 * 10**9


def mode_of(permissions: int) -> str:
    if stat.S_ISLNK(permissions):
        return SYMLINK
    return EXECUTABLE if permissions & stat.S_IXUSR else FILE


def read_entry(objects: Objects, folder: int, name: str, mode: int, *, save: bool) -> Entry:
    """Hash a file or symlink as it is now. With `save`, store it too.

    Raises `FileChanging` rather than save a file that was written to as it was read.
    """
    if stat.S_ISLNK(mode):
        target = os.fsencode(os.readlink(name, dir_fd=folder))
        return SYMLINK, objects.add(target) if save else objects.name(target)
    with open_plain(name, folder) as file:
        if save:
            return mode_of(mode), _save(objects, file, folder, name)
        return mode_of(mode), objects.name_file(file, os.fstat(file.fileno()).st_size)


def _save(objects: Objects, file: BinaryIO, folder: int, name: str) -> str:
    """Store a file as it was at one instant, or as much as a log that only grows held then."""
    before = os.fstat(file.fileno())
    size, is_database = before.st_size, os.pread(file.fileno(), len(_SQLITE), 0) == _SQLITE
    # Times cannot vouch for a file that was just written; two readings that agree can.
    is_busy = before.st_ctime_ns + _BUSY_NANOSECONDS > time.time_ns()
    expected = objects.name_file(file, size) if is_busy else None
    if is_busy and size > CHUNK and objects.name_file(file, size) != expected:
        raise FileChanging  # Found out before the store has grown by it.
    oid = objects.add_file(file, size)
    if is_database and _is_in_a_commit(folder, name):
        raise FileChanging
    after = os.fstat(file.fileno())
    if is_busy and not is_database:
        held_still = oid == expected
    else:
        same_status = (after.st_ctime_ns, after.st_size) == (before.st_ctime_ns, size)
        held_still = same_status and expected in (None, oid)
    if not held_still:
        raise FileChanging
    return oid


def _is_in_a_commit(folder: int, database: str) -> bool:
    """Whether SQLite's rollback journal is hot, as it is while the database is half written."""
    with suppress(OSError), open_plain(f"{database}-journal", folder) as journal:
        return any(journal.read(8))
    return False


class Spellings:
    """Finds how paths are spelled on a disk that may ignore letter case and Unicode form."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folders: dict[str, dict[str, str]] = {}

    def on_disk(self, path: str) -> str:
        """Return the spelling of a path that exists. Use one instance only while nothing moves."""
        above, _, name = path.rpartition("/")
        above = above and self.on_disk(above)
        if above not in self._folders:
            names = os.listdir(self.root / above)
            self._folders[above] = {fold(each): each for each in names} | {n: n for n in names}
        known = self._folders[above]
        return os.path.join(above, known.get(name) or known.get(fold(name), name))


def fold(name: str) -> str:
    """Return a key, itself no name, that two names share if some disks take them for one."""
    return "/" + unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


@contextmanager
def nearest_folder(root: Path, path: str) -> Iterator[tuple[int, list[str]]]:
    """Open the deepest real folder above `path`, and give the names that lead on from there."""
    names = path.split("/")
    if any(name.lower() in ("", ".", "..", ".git") for name in names):
        raise GembaError("unsafe_path", f"{path} cannot be written safely.", "Use --path.")
    folder = os.open(root, OPEN_FOLDER)
    try:
        while len(names) > 1 and (found := status(folder, names[0])) and is_folder(found):
            parent, folder = folder, os.open(names.pop(0), OPEN_FOLDER, dir_fd=folder)
            os.close(parent)
        yield folder, names
    finally:
        os.close(folder)


def status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def is_folder(found: os.stat_result) -> bool:
    return stat.S_ISDIR(found.st_mode)


def is_saveable(mode: int) -> bool:
    return stat.S_ISREG(mode) or stat.S_ISLNK(mode)
