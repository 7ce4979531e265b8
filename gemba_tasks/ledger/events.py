"""The log of a session's events, and which of its reports have been applied."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from gemba_tasks.ledger import database
from gemba_tasks.ledger.sessions import Session

Source = Literal["hook", "driver", "reported", "backend"]
MAX_EVENTS_KEPT = 5000
_MAX_TEXT = 2000


@dataclass(frozen=True)
class LoggedEvent:
    kind: str
    source: Source
    data: dict[str, Any]
    at: float
    id: int


def append_event(
    session: Session, kind: str, source: Source, data: dict[str, Any], at: float
) -> None:
    """Keep an event, with its long texts cut. Turns and escalations keep theirs whole."""
    cut = {name: each[:_MAX_TEXT] if isinstance(each, str) else each for name, each in data.items()}
    row = {"at": at, "kind": kind, "source": source, "data": json.dumps(cut)}
    database.insert(session.project, "events", session=session.id, **row)


def events_of(session: Session, *, after: int = 0, last: int = -1) -> list[LoggedEvent]:
    """Return the events with an id above `after`, or the `last` of them, oldest first."""
    rows = database.query(
        session.project,
        "SELECT * FROM events WHERE session = ? AND id > ? ORDER BY id DESC LIMIT ?",
        *(session.id, after, last),
    )
    return [
        LoggedEvent(row["kind"], row["source"], json.loads(row["data"]), row["at"], row["id"])
        for row in reversed(rows)
    ]


def last_event_id(session: Session) -> int:
    return next((event.id for event in events_of(session, last=1)), 0)


def trim_events(session: Session) -> None:
    database.query(
        session.project,
        "DELETE FROM events WHERE session = ?1 AND id <="
        " (SELECT id FROM events WHERE session = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
        *(session.id, MAX_EVENTS_KEPT),
    )


def delete_events(session: Session) -> None:
    database.query(session.project, "DELETE FROM events WHERE session = ?", session.id)


def replace_consumed(session: Session, keys: list[str]) -> set[str]:
    """Note these reports as applied, and return those that were noted before."""
    sql = "DELETE FROM consumed_reports WHERE session = ? RETURNING key"
    earlier = {row["key"] for row in database.query(session.project, sql, session.id)}
    for key in keys:
        database.insert(session.project, "consumed_reports", session=session.id, key=key)
    return earlier
