"""Runs of epics in the ledger, so that a restart of the service forgets nothing."""

import json
import time
from dataclasses import dataclass
from typing import Any

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database
from gemba_tasks.ledger.epic_status import EpicStatus


@dataclass(frozen=True)
class EpicRecord:
    id: str
    title: str
    flow_run_id: str
    flow_run_url: str
    status: EpicStatus | None
    status_stamp: str | None
    """What the beads and the claims were like when an ended epic's status was worked out."""
    options: dict[str, Any]
    """Those that its run was started with."""
    paused: bool
    started_at: float
    canceled: bool
    ended_at: float | None


def _select(project: Project, where: str, *values: object) -> list[EpicRecord]:
    records = []
    for row in database.query(project, f"SELECT * FROM epics WHERE {where}", *values):
        status = row["status"] and database.build(EpicStatus, json.loads(row["status"]))
        options = json.loads(row["options"])
        records.append(database.build(EpicRecord, row, status=status, options=options))
    return records


def find(project: Project, epic_id: str) -> EpicRecord | None:
    return next(iter(_select(project, "id = ?", epic_id)), None)


def begin(project: Project, epic: Bead, flow_run_id: str, flow_run_url: str) -> None:
    """Give the epic's failed beads another try. Children that still run are kept."""
    with database.transaction(project):
        database.query(project, "DELETE FROM epics WHERE id = ?", epic.id)
        database.query(
            project, "DELETE FROM epic_children WHERE epic = ? AND failure NOTNULL", epic.id
        )
        run = {"flow_run_id": flow_run_id, "flow_run_url": flow_run_url, "started_at": time.time()}
        database.insert(project, "epics", id=epic.id, title=epic.title, **run)


def save_status(project: Project, status: EpicStatus) -> None:
    sql = "UPDATE epics SET status = ? WHERE id = ?"
    database.query(project, sql, json.dumps(vars(status)), status.bead)


def cancel(project: Project, epic_id: str) -> None:
    database.query(project, "UPDATE epics SET canceled = 1 WHERE id = ?", epic_id)


def is_canceled(project: Project, epic_id: str) -> bool:
    return bool(database.query(project, "SELECT 1 FROM epics WHERE id = ? AND canceled", epic_id))


def end(project: Project, flow_run_id: str) -> None:
    sql = "UPDATE epics SET ended_at = ? WHERE flow_run_id = ?"
    database.query(project, sql, time.time(), flow_run_id)


def add_child(project: Project, epic_id: str, bead_id: str, flow_run_id: str) -> None:
    sql = "REPLACE INTO epic_children VALUES (?, ?, ?, NULL)"
    database.query(project, sql, epic_id, bead_id, flow_run_id)


def fail_child(project: Project, epic_id: str, bead_id: str, failure: str) -> None:
    """For a bead that could not even be given a run."""
    sql = "REPLACE INTO epic_children VALUES (?, ?, '', ?)"
    database.query(project, sql, epic_id, bead_id, failure)


def end_child(project: Project, flow_run_id: str, failure: str | None) -> None:
    if failure is None:
        database.query(project, "DELETE FROM epic_children WHERE flow_run_id = ?", flow_run_id)
    else:
        sql = "UPDATE epic_children SET failure = ? WHERE flow_run_id = ?"
        database.query(project, sql, failure, flow_run_id)


def children(project: Project, epic_id: str) -> dict[str, str]:
    """The id of each child run that has not ended, by its bead."""
    sql = "SELECT bead, flow_run_id FROM epic_children WHERE epic = ? AND failure IS NULL"
    return dict(map(tuple, database.query(project, sql, epic_id)))


def failures(project: Project, epic_id: str) -> dict[str, str]:
    """Why each bead has failed since the run began, whoever dispatched it."""
    of_runs = "SELECT bead, failure FROM epic_children WHERE epic = ? AND failure NOTNULL"
    of_sessions = (
        "SELECT bead, detail FROM sessions WHERE NOT accepted AND ticket IS NULL"
        " AND role = 'author' AND ended_at >= (SELECT started_at FROM epics WHERE id = ?)"
        " ORDER BY number"
    )
    rows = [
        *database.query(project, of_runs, epic_id),
        *database.query(project, of_sessions, epic_id),
    ]
    return dict(map(tuple, rows))


def running_epics(project: Project) -> list[EpicRecord]:
    return _select(project, "ended_at IS NULL")


def recent_epics(project: Project, since: float) -> list[EpicRecord]:
    """Return the epics that run, or have ended since then, newest first."""
    return _select(project, "coalesce(ended_at > ?, 1) ORDER BY started_at DESC", since)


def epic_of_run(project: Project, flow_run_id: str) -> EpicRecord | None:
    return next(iter(_select(project, "flow_run_id = ?", flow_run_id)), None)
