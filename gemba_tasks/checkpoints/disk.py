"""Reaching into a worktree without ever following a symlink or blocking on a pipe."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.trees import EXECUTABLE, FILE, SYMLINK, Entry
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import open_plain

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def mode_of(permissions: int) -> str:
    if stat.S_ISLNK(permissions):
        return SYMLINK
    return EXECUTABLE if permissions & stat.S_IXUSR else FILE


def read_entry(objects: Objects, folder: int, name: str, mode: int, *, save: bool) -> Entry:
    """Hash a file or symlink as it is now. With `save`, store it too."""
    if stat.S_ISLNK(mode):
        target = os.fsencode(os.readlink(name, dir_fd=folder))
        return SYMLINK, objects.add(target) if save else objects.name(target)
    with open_plain(name, folder) as file:
        size = os.fstat(file.fileno()).st_size
        return mode_of(mode), (objects.add_file if save else objects.name_file)(file, size)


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
