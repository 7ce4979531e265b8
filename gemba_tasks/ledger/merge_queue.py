"""The merge queue's entries. All of its state is here, so any run can carry on after a kill."""

import json
import sqlite3
import time
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database

State = Literal["waiting", "suspect", "resolving", "judged"]


@dataclass(frozen=True)
class Entry:
    session: str
    epic: str
    head: str
    """The commit that was handed in. No later one lands."""
    verified: bool = False
    """It has passed the check by itself."""
    runner: str = ""
    """Equal for entries that have the same check, run in the same way."""
    files: list[str] = field(default_factory=list)
    """Those that it changes or, while it is `resolving`, those in conflict."""
    state: State = "waiting"
    """A `suspect` was in the last batch that failed. `resolving` is back with its agent."""
    since: float = field(default_factory=lambda: time.time())
    told: str | None = None
    """The tip that its agent was last told to merge."""
    failed_tree: str | None = None
    failure: str = ""
    """What the check printed for `failed_tree`."""
    verdict: dict[str, Any] | None = None
    place: int | None = None
    """None puts it at the back."""


def save(project: Project, entry: Entry) -> None:
    row = asdict(entry) | {"files": json.dumps(entry.files), "verdict": json.dumps(entry.verdict)}
    sql = f"REPLACE INTO merge_queue ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    database.query(project, sql, *row.values())


def entry_of(project: Project, session_id: str) -> Entry | None:
    rows = database.query(project, "SELECT * FROM merge_queue WHERE session = ?", session_id)
    return _entry(rows[0]) if rows else None


def entries(project: Project, epic_id: str, resolving_since: float) -> list[Entry]:
    """Return the queue in order: work that is still handed in, and agents busy with a conflict."""
    sql = """SELECT merge_queue.* FROM merge_queue JOIN agent_runs run ON run.id = session
             WHERE epic = ? AND merge_queue.state != 'judged' AND iif(
                 merge_queue.state = 'resolving',
                 since > ? AND stage IN ('working', 'checking')
                     AND run.state NOT IN ('prompting', 'suspended', 'stalled'),
                 stage = 'checking')
             ORDER BY place"""
    return [_entry(row) for row in database.query(project, sql, epic_id, resolving_since)]


def _entry(row: sqlite3.Row) -> Entry:
    return database.build(Entry, row, **{key: json.loads(row[key]) for key in ("files", "verdict")})
