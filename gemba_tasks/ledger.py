"""The ledger: one SQLite file for each project. Each subpackage's `schema.sql` adds its tables."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gemba_tasks.errors import Refused
from gemba_tasks.locks import locked
from gemba_tasks.project import Project

SCHEMA_VERSION = 1


class _Connections(threading.local):
    def __init__(self) -> None:
        self.by_path: dict[Path, sqlite3.Connection] = {}


_connections = _Connections()


def query(project: Project, sql: str, *values: object) -> list[sqlite3.Row]:
    """Run one statement. It joins this thread's transaction, if there is one."""
    return _connect(project).execute(sql, values).fetchall()


def insert(project: Project, table: str, **row: object) -> None:
    marks = ", ".join("?" * len(row))
    query(project, f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values())


@contextmanager
def transaction(project: Project) -> Iterator[None]:
    """Hold the write lock, and commit all or nothing. A nested use joins the outer one."""
    connection = _connect(project)
    if connection.in_transaction:
        yield
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _connect(project: Project) -> sqlite3.Connection:
    path = project.state / "ledger.db"
    if path not in _connections.by_path:
        if not path.exists():
            _create(path)
        connection = sqlite3.connect(path, timeout=60, isolation_level=None)
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA synchronous = FULL")
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version != SCHEMA_VERSION:
            raise Refused(
                "ledger_version",
                f"{path} has format {version}, and this Gemba reads format {SCHEMA_VERSION}.",
                "Upgrade Gemba.",
            )
        _connections.by_path[path] = connection
    return _connections.by_path[path]


def _create(path: Path) -> None:
    with locked(path.with_suffix(".lock")):
        if path.exists():
            return
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        package = Path(__file__).parent
        files = [package / "schema.sql", *sorted(package.glob("*/schema.sql"))]
        tables = "\n".join(file.read_text() for file in files)
        with closing(sqlite3.connect(draft)) as connection:
            connection.executescript(
                f"BEGIN; {tables} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
                "PRAGMA journal_mode = WAL;"
            )
        draft.replace(path)
