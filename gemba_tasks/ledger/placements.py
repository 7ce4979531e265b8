"""The lead's record of which host was given which bead, and how that ended."""

import json
import time
from dataclasses import dataclass
from typing import Any, Literal

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database

# `unfit`: the host can take nothing of this project. `declined`: it cannot take this bead.
Ending = Literal["landed", "failed", "lost", "unfit", "declined"]
_NOT_HERE = "session NOTNULL AND session NOT IN (SELECT id FROM sessions)"


@dataclass(frozen=True)
class Placement:
    ticket: str
    epic: str
    bead: str
    host: str
    lease_seconds: float
    placed_at: float
    flow_run_id: str | None
    root: str | None
    """The host's clone."""
    session: str | None
    ending: Ending | None
    receipt: dict[str, Any]
    """The session's `summary`, `evidence` and what it `used`, if the host lived to tell."""

    @property
    def actor(self) -> str:
        """Who holds the bead, as Beads is told."""
        return f"gemba/{self.host}/{self.ticket}"


def select(project: Project, where: str, *values: object) -> list[Placement]:
    """Oldest first."""
    rows = database.query(
        project, f"SELECT * FROM placements WHERE {where} ORDER BY rowid", *values
    )
    return [database.build(Placement, row, receipt=json.loads(row["receipt"])) for row in rows]


def unsettled(project: Project, epic_id: str) -> list[Placement]:
    return select(project, "epic = ? AND ending IS NULL", epic_id)


def elsewhere(project: Project, where: str, *values: object) -> list[Placement]:
    """Those whose session is in another host's ledger. The lead may be a host too."""
    return select(project, f"({where}) AND {_NOT_HERE}", *values)


def add(project: Project, ticket: str, **fields: object) -> Placement:
    database.insert(project, "placements", ticket=ticket, placed_at=time.time(), **fields)
    return select(project, "ticket = ?", ticket)[0]


def update(project: Project, placement: Placement, **changes: object) -> None:
    database.update(project, "placements", {"ticket": placement.ticket}, **changes)


def forget(project: Project, placement: Placement) -> None:
    database.query(project, "DELETE FROM placements WHERE ticket = ?", placement.ticket)


def evidence_elsewhere(project: Project, where: str, *values: object) -> list[dict[str, Any]]:
    placed = elsewhere(project, where, *values)
    return [item for each in placed for item in each.receipt.get("evidence", ())]


def used_elsewhere(project: Project, epic_id: str) -> dict[str, float]:
    """By measure, for the epic's budget."""
    sql = (
        "SELECT used.key, total(used.value) FROM placements, json_each(receipt, '$.used') AS used"
        f" WHERE epic = ? AND {_NOT_HERE} GROUP BY used.key"
    )
    return dict(map(tuple, database.query(project, sql, epic_id)))


def of_session(project: Project, reference: str) -> Placement | None:
    """For a session on another host, or a bead whose latest session is."""
    newer = "SELECT 1 FROM sessions WHERE sessions.bead = ?1 AND created_at > placed_at"
    where = f"session = ?1 OR (bead = ?1 AND NOT EXISTS ({newer}))"
    return next(reversed(elsewhere(project, where, reference)), None)
