"""The ledger's SQLite file: connecting, transactions and migrations.

A ledger's format is the number of files in `migrations/` that have been applied to it. A released
file is never edited; a change is the next number.
"""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from gemba_tasks.core.clock import boot_at
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.files import sync_path
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class _Connections(threading.local):
    def __init__(self) -> None:
        self.by_path: dict[Path, sqlite3.Connection] = {}


_connections = _Connections()


def query(project: Project, sql: str, *values: object) -> list[sqlite3.Row]:
    """Run one statement. It joins this thread's transaction, if there is one."""
    try:
        return _connect(project).execute(sql, values).fetchall()
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
            raise
        raise GembaError(
            "ledger_damaged",
            f"the ledger of {project.root} is damaged: {error}.",
            f"Put a copy back, or move it aside. The checkpoints survive:  {ledger_path(project)}",
        ) from error


def insert(project: Project, table: str, **row: object) -> None:
    marks = ", ".join("?" * len(row))
    query(project, f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values())


def update(project: Project, table: str, key: Mapping[str, object], **changes: object) -> None:
    """Set these columns in the rows that match `key`."""
    columns = ", ".join(f"{name} = ?" for name in changes)
    where = " AND ".join(f"{name} = ?" for name in key)
    query(project, f"UPDATE {table} SET {columns} WHERE {where}", *changes.values(), *key.values())


@contextmanager
def transaction(project: Project) -> Iterator[None]:
    """Hold the write lock, and commit all or nothing. A nested use is undone alone if it fails."""
    connection = _connections.by_path.get(ledger_path(project))
    if not (connection and connection.in_transaction):
        query(project, "BEGIN IMMEDIATE")
        with _connect(project):
            yield
        return
    connection.execute("SAVEPOINT nested")
    try:
        yield
    except BaseException:
        if connection.in_transaction:  # After some faults SQLite has undone all of it.
            connection.execute("ROLLBACK TO nested")
            connection.execute("RELEASE nested")
        raise
    connection.execute("RELEASE nested")


def build[T](kind: type[T], stored: Mapping[str, Any] | sqlite3.Row, **more: Any) -> T:
    """Make a dataclass from a row or stored JSON, leaving out the keys that it does not have."""
    values = dict(stored) | more
    known = (each.name for each in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: values[name] for name in known if name in values})


def ledger_path(project: Project) -> Path:
    return project.state / "ledger.db"


def _connect(project: Project) -> sqlite3.Connection:
    path = ledger_path(project)
    if path not in _connections.by_path:
        connection = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # macOS needs it for that to hold.
            if _format(connection, path) < len(MIGRATIONS):
                _migrate(connection, path)
        except BaseException:
            connection.close()
            raise
        _connections.by_path[path] = connection
    return _connections.by_path[path]


def _format(connection: sqlite3.Connection, path: Path) -> int:
    """Read the ledger's format, refusing one that a newer Gemba wrote."""
    found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if found > len(MIGRATIONS):
        raise Refused(
            "ledger_version",
            f"{path} has format {found}, and this Gemba reads formats up to {len(MIGRATIONS)}.",
            "Upgrade Gemba.",
        )
    return found


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Back the ledger up, then apply the migrations that it lacks in one transaction."""
    if _format(connection, path):
        from gemba_tasks.service.lifecycle import replace_outdated_service

        replace_outdated_service()  # Its runs would fail on the new tables.
    # For what an earlier format kept outside the ledger, or not at all.
    connection.create_function("file_exists", 1, lambda name: (path.parent / name).exists())
    connection.create_function("boot_at", 1, boot_at)
    with locked(path.parent / Lock.MIGRATION):
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            if 0 < (found := _format(connection, path)) < len(MIGRATIONS):
                _back_up(path, path.with_name(f"ledger.format-{found}.db"))
            for migration in MIGRATIONS[found:]:
                for statement in _statements(migration.read_text()):
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _back_up(path: Path, copy: Path) -> None:
    draft = copy.with_suffix(".new")
    draft.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("VACUUM INTO ?", [str(draft)])
    sync_path(draft)
    draft.replace(copy)
    sync_path(copy.parent)


def _statements(script: str) -> Iterator[str]:
    """Split a script, since `executescript` would commit the transaction first."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
