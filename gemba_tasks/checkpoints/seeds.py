"""Sparing a first capture from reading files that git's own index already vouches for."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.staged import nul_separated
from gemba_tasks.checkpoints.store import WORKTREE_SECONDS, PrivateGit

# About a thousand files. Below that, reading them all is as quick.
_LEAST_INDEX_BYTES = 80_000
_ENTRY = re.compile(r"100\d{3} (\w+) 0\t([^\0]+)\0([^\0]*?)\tflags: \w+\n")
_TIMES = re.compile(r"  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*ino: (\d+)\n.*\n  size: (\d+)")
_CONVERSIONS = ("filter", "ident", "working-tree-encoding")


class Seeds:
    """A blob stands for a file only if the file is untouched since git read or wrote it, to the
    nanosecond, and git converted nothing. Line endings show in the size; the rest in attributes.
    """

    def __init__(self, objects: Objects, repo: Repo, view: PrivateGit) -> None:
        self._written = (view.folder / "index").stat().st_mtime_ns
        rows = _ENTRY.findall(os.fsdecode(view.run("ls-files", "--stage", "--debug", "-z")))
        with ThreadPoolExecutor(1) as pool:
            converted = pool.submit(copy_context().run, _converted, repo, view, rows)
            self._sizes = objects.sizes(row[0] for row in rows)
            self._entries = {path: (oid, times) for oid, path, times in rows}
        for path in converted.result():
            self._entries.pop(path, None)

    def oid(self, path: str, ctime: int, mtime: int, size: int, inode: int) -> str | None:
        oid, times = self._entries.get(path, ("", ""))
        if self._sizes.get(oid) != size or ctime >= self._written:
            return None
        if not (recorded := _TIMES.match(times)):
            return None
        now = (*divmod(ctime, 10**9), *divmod(mtime, 10**9), inode % 2**32, size)
        return oid if tuple(map(int, recorded.groups())) == now else None


def find_seeds(objects: Objects, repo: Repo, view: PrivateGit) -> Seeds | None:
    index = view.folder / "index"
    large = index.exists() and index.stat().st_size >= _LEAST_INDEX_BYTES
    return Seeds(objects, repo, view) if large else None


def _converted(repo: Repo, view: PrivateGit, rows: list[tuple[str, str, str]]) -> list[str]:
    answer = repo.git(
        *("-C", repo.worktree, "check-attr", "-z", "--stdin", *_CONVERSIONS),
        stdin=nul_separated(row[1] for row in rows),
        timeout=WORKTREE_SECONDS,
        GIT_WORK_TREE=str(repo.worktree),
        GIT_INDEX_FILE=str(view.folder / "no-index"),
        GIT_FLUSH="0",
    )
    words = answer.stdout.split(b"\0")
    found = [p for p, v in zip(words[::3], words[2::3], strict=False) if v != b"unspecified"]
    return [os.fsdecode(path) for path in found]
