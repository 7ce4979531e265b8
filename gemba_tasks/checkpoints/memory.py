"""What the last scan of a worktree saw, folder by folder. It may be deleted at any time."""

import hashlib
import marshal
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from gemba_tasks.checkpoints.store import Store

_TABLES = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, summary BLOB, listing BLOB, files BLOB);
CREATE TABLE IF NOT EXISTS facts (name BLOB PRIMARY KEY, value BLOB);
"""


class Memory:
    """Changes are kept only by `commit`, which must follow the sync of the objects they name."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self.commit = connection.commit

    def fact(self, name: str) -> Any:
        return self._load("SELECT value FROM facts WHERE name = ?", name)

    def learn(self, name: str, value: Any) -> None:
        self._run("REPLACE INTO facts VALUES (?, ?)", (os.fsencode(name), marshal.dumps(value)))

    def summary(self, path: str) -> Any:
        return self._load("SELECT summary FROM folders WHERE path = ?", path)

    def files(self, path: str) -> Any:
        return self._load("SELECT files FROM folders WHERE path = ?", path)

    def listing(self, path: str) -> bytes | None:
        return self._cell("SELECT listing FROM folders WHERE path = ?", path)

    def keep(self, path: str, summary: Any, listing: bytes, files: Any) -> None:
        row = (os.fsencode(path), marshal.dumps(summary), listing, marshal.dumps(files))
        self._run("REPLACE INTO folders VALUES (?, ?, ?, ?)", row)

    def drop(self, path: str) -> list[str]:
        """Forget a folder and all below it, and say which those were."""
        name = os.fsencode(path)
        where, values = "path = ? OR (path > ? AND path < ?)", (name, name + b"/", name + b"0")
        rows = self._run(f"SELECT path FROM folders WHERE {where}", values).fetchall()
        self._run(f"DELETE FROM folders WHERE {where}", values)
        return [os.fsdecode(row[0]) for row in rows]

    def keep_facts(self, names: set[str]) -> None:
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


def memory_path(store: Store, worktree: Path) -> Path:
    return store.subfolder("memory") / f"{worktree_key(worktree)}.db"


def head_start_path(store: Store) -> Path:
    """Names a staged tree that the store holds whole, for new worktrees to compare with."""
    return store.subfolder("memory") / "head-start"


@contextmanager
def open_memory(path: Path) -> Iterator[Memory]:
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(_TABLES)
        yield Memory(connection)


def erase_memory(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def remembered_snapshots(store: Store) -> list[str]:
    """The snapshots that later scans will build on. Memories of lost worktrees are erased."""
    found = []
    for path in store.subfolder("memory").glob("*.db"):
        last = None
        with suppress(sqlite3.DatabaseError), open_memory(path) as memory:
            last = memory.fact("last")
        if last and os.path.isdir(last["worktree"]):
            found.append(last["snapshot"])
        else:
            erase_memory(path)
    return found
