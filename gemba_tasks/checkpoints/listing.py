"""The status of everything in a folder.

Run as a program, it names the folders of one share of a worktree that differ from the cache, so
that a full scan can use several cores. It imports only the standard library, to start quickly.
"""

import marshal
import os
import sqlite3
import sys

Status = tuple[str, int, int, int, int, int, int]
"""Name, mode, ctime, mtime, size, inode and number of links."""


def list_folder(folder: int) -> list[Status]:
    statuses = []
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                s = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            statuses.append((entry.name, s[0], s.st_ctime_ns, s.st_mtime_ns, s[6], s[1], s[3]))
    return statuses


def encode(folder_mode: int, statuses: list[Status]) -> bytes:
    # Version 2 writes equal values as equal bytes.
    return marshal.dumps((folder_mode, statuses), 2)


def _is_unchanged(root: int, path: bytes, listing: bytes) -> bool:
    try:
        folder = os.open(path or b".", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=root)
        try:
            return encode(os.fstat(folder).st_mode, list_folder(folder)) == listing
        finally:
            os.close(folder)
    except OSError:
        return False


def _sweep(worktree: str, cache: str, shares: str, share: str) -> None:
    root = os.open(worktree, os.O_RDONLY)
    sql = "SELECT path, listing FROM folders WHERE rowid % ? = ?"
    for path, listing in sqlite3.connect(cache).execute(sql, (int(shares), int(share))):
        if not _is_unchanged(root, path, listing):
            sys.stdout.buffer.write(path + b"\0")


if __name__ == "__main__":
    _sweep(*sys.argv[1:])
