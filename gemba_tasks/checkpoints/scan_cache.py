"""What the last scan of a worktree saw, folder by folder. It may be deleted at any time."""

import hashlib
import marshal
import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from gemba_tasks.checkpoints import listing
from gemba_tasks.checkpoints.store import Store

WORTH_SWEEPING = 400
"""Folders. With fewer, starting other processes costs more than it saves."""
_MOST_CORES = 6
_TABLES = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, summary BLOB, listing BLOB, files BLOB);
CREATE TABLE IF NOT EXISTS facts (name BLOB PRIMARY KEY, value BLOB);
"""


class ScanCache:
    """One worktree's cache. Call `commit` only once the objects that it names are synced."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._run = connection.execute
        self.commit = connection.commit

    def get(self, name: str) -> Any:
        return self._load("SELECT value FROM facts WHERE name = ?", name)

    def put(self, name: str, value: Any) -> None:
        self._run("REPLACE INTO facts VALUES (?, ?)", (os.fsencode(name), marshal.dumps(value)))

    def summary(self, path: str) -> Any:
        return self._load("SELECT summary FROM folders WHERE path = ?", path)

    def files(self, path: str) -> Any:
        return self._load("SELECT files FROM folders WHERE path = ?", path)

    def listing(self, path: str) -> bytes | None:
        return self._cell("SELECT listing FROM folders WHERE path = ?", path)

    def keep(self, path: str, summary: Any, statuses: bytes, files: Any) -> None:
        row = (os.fsencode(path), marshal.dumps(summary), statuses, marshal.dumps(files))
        self._run("REPLACE INTO folders VALUES (?, ?, ?, ?)", row)

    def drop(self, path: str) -> list[str]:
        """Forget a folder and all below it, and say which those were."""
        name = os.fsencode(path)
        where, values = "path = ? OR (path > ? AND path < ?)", (name, name + b"/", name + b"0")
        rows = self._run(f"SELECT path FROM folders WHERE {where}", values).fetchall()
        self._run(f"DELETE FROM folders WHERE {where}", values)
        return [os.fsdecode(row[0]) for row in rows]

    def sweep(self, worktree: Path) -> set[str] | None:
        """Find the folders that differ on disk, on several cores. None if that is no help."""
        shares = min(os.cpu_count() or 1, _MOST_CORES)
        if self._run("SELECT count(*) FROM folders").fetchone()[0] < WORTH_SWEEPING:
            return None
        options = ("-I", "-S", f"-Xutf8={sys.flags.utf8_mode}")
        program = [sys.executable, *options, listing.__file__]

        def one(share: int) -> subprocess.CompletedProcess[bytes]:
            command = [*program, str(worktree), str(self._path), str(shares), str(share)]
            return subprocess.run(command, capture_output=True)

        with ThreadPoolExecutor(shares) as pool:
            runs = list(pool.map(one, range(shares)))
        if any(run.returncode for run in runs):
            return None
        return {os.fsdecode(path) for run in runs for path in run.stdout.split(b"\0")[:-1]}

    def keep_only(self, names: set[str]) -> None:
        for (name,) in self._run("SELECT name FROM facts").fetchall():
            if os.fsdecode(name) not in names:
                self._run("DELETE FROM facts WHERE name = ?", (name,))

    def clear(self) -> None:
        self._run("DELETE FROM folders")
        self._run("DELETE FROM facts")

    def _cell(self, sql: str, key: str) -> bytes | None:
        row = self._run(sql, (os.fsencode(key),)).fetchone()
        return row[0] if row else None

    def _load(self, sql: str, key: str) -> Any:
        return marshal.loads(cell) if (cell := self._cell(sql, key)) else None


def worktree_key(worktree: Path) -> str:
    return hashlib.sha256(os.fsencode(worktree)).hexdigest()[:16]


def cache_path(store: Store, worktree: Path) -> Path:
    return store.subfolder("memory") / f"{worktree_key(worktree)}.db"


def base_tree_path(store: Store) -> Path:
    """Return the file that names a staged tree for new worktrees to compare their index with."""
    return store.subfolder("memory") / "head-start"


@contextmanager
def open_cache(path: Path) -> Iterator[ScanCache]:
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(_TABLES)
        yield ScanCache(path, connection)


def erase_cache(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def cached_snapshots(store: Store) -> list[str]:
    """List the snapshots that later scans will build on, erasing the caches of lost worktrees."""
    found = []
    for path in store.subfolder("memory").glob("*.db"):
        last = None
        with suppress(sqlite3.DatabaseError), open_cache(path) as cache:
            last = cache.get("last")
        if last and os.path.isdir(last["worktree"]):
            found.append(last["snapshot"])
        else:
            erase_cache(path)
    return found
