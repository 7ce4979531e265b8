"""What happens in a session, in words that no provider owns.

| Kind           | Data                                                                          |
| -------------- | ----------------------------------------------------------------------------- |
| `state`        | `state`, `note`: the agent is ready, working and so on                        |
| `turn_started` | `prompt`, `notes` (kept with the turn)                                        |
| `steered`      | `prompt`: text that the agent took into the running turn                      |
| `turn_ended`   | `reply`, `notes`, `ending`: `finished`, `interrupted`, `error` or `limited`;  |
|                | with the last two, `error`; with `limited`, `retry_at` if known               |
| `tool`         | `name`, `summary`, `files`, `status`: `started`, `finished` or `failed`       |
| `usage`        | `input`, `output`: tokens since the last such event                           |
| `asked`        | `kind`, `prompt`, `urgency`, `answers`, `choices`, `request`, `data`          |
| `settled`      | `request` (all of the provider's if absent), `resolution`                     |
| `done`         | `note`: the agent says that the bead is finished                              |
| `output`       | `name`, `text`: something the agent wants kept as evidence                    |
| `degraded`     | `reason`, or None once events flow again                                      |
| `notes`        | anything: merged into `session.notes`, where None deletes a key               |
| `exited`       | `status`, `cause`                                                             |
| `rejected`     | `reason`: a report that could not be read                                     |
"""

import json
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from gemba_tasks.ledger import database
from gemba_tasks.ledger.sessions import Session

Source = Literal["hook", "driver", "reported", "backend"]
MAX_EVENTS_KEPT = 5000
_MAX_TEXT = 2000


@dataclass(frozen=True)
class Event:
    kind: str
    source: Source
    data: dict[str, Any] = field(default_factory=dict)
    at: float = field(default_factory=time.time)
    id: int = 0


def append(session: Session, event: Event) -> None:
    """Keep the event, with its long texts cut. Turns and escalations keep theirs whole."""
    data = {
        name: value[:_MAX_TEXT] if isinstance(value, str) else value
        for name, value in event.data.items()
    }
    row = {"at": event.at, "kind": event.kind, "source": event.source, "data": json.dumps(data)}
    database.insert(session.project, "events", session=session.id, **row)


def events_of(session: Session, *, after: int = 0, last: int = -1) -> list[Event]:
    """Oldest first: those with an id above `after`, or the `last` of them."""
    rows = database.query(
        session.project,
        "SELECT * FROM events WHERE session = ? AND id > ? ORDER BY id DESC LIMIT ?",
        *(session.id, after, last),
    )
    return [
        Event(row["kind"], row["source"], json.loads(row["data"]), row["at"], row["id"])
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
