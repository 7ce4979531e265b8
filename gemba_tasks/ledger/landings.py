"""What has landed on each epic's branch, and which beads Gemba has closed.

A branch can be moved and a tracker's file stashed, so these records are the ones that count.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database

ROLLED_BACK = "rollback"


@dataclass(frozen=True)
class Landing:
    """One arrival of a bead on an epic's branch. It brought the difference of its two commits."""

    epic: str
    bead: str
    session: str | None
    onto: str
    commit: str
    at: float = field(default_factory=lambda: time.time())
    undone_by: str | None = None
    """The commit that took it back, or `ROLLED_BACK`."""
    id: int | None = None


@dataclass(frozen=True)
class Closing:
    bead: str
    actor: str
    reason: str
    at: float


def record(project: Project, landing: Landing) -> None:
    sql = """INSERT INTO landings (epic, bead, session, onto, "commit", at)
             VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET undone_by = NULL"""
    values = (landing.session, landing.onto, landing.commit, landing.at)
    database.query(project, sql, landing.epic, landing.bead, *values)


def set_undone(project: Project, landing: Landing, undone_by: str | None) -> None:
    database.update(project, "landings", {"id": landing.id}, undone_by=undone_by)


def of_bead(project: Project, bead_id: str) -> list[Landing]:
    """Return the bead's landings, newest first."""
    return _select(project, "bead = ?", bead_id)


def of_epic(project: Project, epic_id: str) -> list[Landing]:
    return _select(project, "epic = ?", epic_id)


def standing(project: Project, bead_id: str) -> list[Landing]:
    """Return the bead's landings that have not been undone, newest first."""
    return [each for each in of_bead(project, bead_id) if not each.undone_by]


def tip(project: Project, epic_id: str) -> str | None:
    """Return the last commit that the gate let onto the epic's branch.

    Until something has landed, each run of the epic takes the branch as it finds it.
    """
    sql = """SELECT tip FROM epic_tips WHERE epic = ?1 AND (
                 EXISTS (SELECT 1 FROM landings WHERE epic = ?1)
                 OR at >= coalesce((SELECT started_at FROM epics WHERE id = ?1), 0))"""
    return next((row["tip"] for row in database.query(project, sql, epic_id)), None)


def set_tip(project: Project, epic_id: str, commit: str | None) -> None:
    if commit:
        sql = "REPLACE INTO epic_tips VALUES (?, ?, ?)"
        database.query(project, sql, epic_id, commit, time.time())
    else:
        database.query(project, "DELETE FROM epic_tips WHERE epic = ?", epic_id)


def epics_with_tips(project: Project) -> list[str]:
    sql = "SELECT epic FROM epic_tips UNION SELECT epic FROM landings"
    return [row["epic"] for row in database.query(project, sql)]


def record_closing(project: Project, bead_id: str, actor: str, reason: str) -> None:
    """Note that Gemba is about to close the bead."""
    sql = """INSERT INTO closings VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
             SET actor = excluded.actor, reason = excluded.reason, at = excluded.at
             WHERE actor != excluded.actor"""
    database.query(project, sql, bead_id, actor, reason, time.time())


def closings(project: Project) -> list[Closing]:
    return [Closing(*row) for row in database.query(project, "SELECT * FROM closings")]


def forget_closings(project: Project, bead_ids: Iterable[str]) -> None:
    """Believe the tracker again about these beads, however old its record of them is."""
    for bead_id in bead_ids:
        database.query(project, "DELETE FROM closings WHERE bead = ?", bead_id)


def _select(project: Project, where: str, *values: object) -> list[Landing]:
    sql = f"SELECT * FROM landings WHERE {where} ORDER BY id DESC"
    return [database.build(Landing, row) for row in database.query(project, sql, *values)]
