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


def _select(project: Project, where: str, *values: object) -> list[Placement]:
    """Return the placements that match, oldest first."""
    rows = database.query(
        project, f"SELECT * FROM placements WHERE {where} ORDER BY rowid", *values
    )
    return [database.build(Placement, row, receipt=json.loads(row["receipt"])) for row in rows]


def unsettled(project: Project, epic_id: str | None = None) -> list[Placement]:
    """Return the placements that have not ended, of one epic or of all."""
    return _select(project, "epic = coalesce(?, epic) AND ending IS NULL", epic_id)


def _elsewhere(project: Project, where: str, *values: object) -> list[Placement]:
    """Those whose session is in another host's ledger. The lead may be a host too."""
    return _select(project, f"({where}) AND {_NOT_HERE}", *values)


def add(project: Project, ticket: str, **fields: object) -> Placement:
    database.insert(project, "placements", ticket=ticket, placed_at=time.time(), **fields)
    return _select(project, "ticket = ?", ticket)[0]


def update(project: Project, placement: Placement, **changes: object) -> None:
    database.update(project, "placements", {"ticket": placement.ticket}, **changes)


def forget(project: Project, placement: Placement) -> None:
    database.query(project, "DELETE FROM placements WHERE ticket = ?", placement.ticket)


def evidence_elsewhere(
    project: Project, of: Literal["bead", "epic"], name: str
) -> list[dict[str, Any]]:
    placed = _elsewhere(project, f"{of} = ?", name)
    return [item for each in placed for item in each.receipt.get("evidence", ())]


def used_elsewhere(project: Project, epic_id: str) -> dict[str, float]:
    """Return what other hosts have used of the epic's budget, by measure."""
    sql = (
        "SELECT used.key, total(used.value) FROM placements, json_each(receipt, '$.used') AS used"
        f" WHERE epic = ? AND {_NOT_HERE} GROUP BY used.key"
    )
    return dict(map(tuple, database.query(project, sql, epic_id)))


def of_session(project: Project, reference: str) -> Placement | None:
    """Find the placement of a session on another host, or of a bead whose latest session is."""
    newer = "SELECT 1 FROM sessions WHERE sessions.bead = ?1 AND created_at > placed_at"
    where = f"session = ?1 OR (bead = ?1 AND NOT EXISTS ({newer}))"
    return next(reversed(_elsewhere(project, where, reference)), None)


def of_epic(project: Project, epic_id: str) -> list[Placement]:
    return _select(project, "epic = ?", epic_id)


def of_ticket(project: Project, ticket: str) -> Placement | None:
    return next(iter(_select(project, "ticket = ?", ticket)), None)


def begun(project: Project, bead_id: str) -> list[Placement]:
    """Return the bead's placements that came as far as a session."""
    return _select(project, "bead = ? AND session NOTNULL", bead_id)


def epics_without_a_run(project: Project) -> set[str]:
    """Return the epics whose run has ended before one of its placements."""
    ended = "ending IS NULL AND epic IN (SELECT id FROM epics WHERE ended_at NOTNULL)"
    return {each.epic for each in _select(project, ended)}


def remember_plan(project: Project, nonce: str, placement: Placement) -> None:
    """Note that a restore was planned on the placement's host, which must also carry it out."""
    database.query(project, "REPLACE INTO plans_elsewhere VALUES (?, ?)", nonce, placement.ticket)


def of_plan(project: Project, nonce: str) -> Placement | None:
    planned = "ticket IN (SELECT ticket FROM plans_elsewhere WHERE nonce = ?)"
    return next(iter(_select(project, planned, nonce)), None)


def tried(project: Project, epic_id: str, bead_id: str) -> list[Placement]:
    """What came to nothing in this run of the epic, for this bead or for any."""
    return _select(
        project,
        "epic = ?1 AND placed_at >= (SELECT started_at FROM epics WHERE id = ?1)"
        " AND (ending = 'unfit' OR (bead = ?2 AND ending IN ('declined', 'lost')))",
        *(epic_id, bead_id),
    )
