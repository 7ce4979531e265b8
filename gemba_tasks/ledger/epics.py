"""Runs of epics in the ledger, so that a restart of the service forgets nothing."""

import json
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database
from gemba_tasks.ledger.epic_status import EpicStatus
from gemba_tasks.scm.branches import safe_name


@dataclass(frozen=True)
class EpicRecord:
    id: str
    title: str
    flow_run_id: str
    flow_run_url: str
    status: EpicStatus | None
    options: dict[str, Any]
    """Those that its run was started with."""
    paused: bool
    started_at: float
    canceled: bool
    closing: bool
    """Its run has found nothing more to do, and is about to end."""
    ended_at: float | None


def _select(project: Project, where: str, *values: object) -> list[EpicRecord]:
    records = []
    for row in database.query(project, f"SELECT * FROM epics WHERE {where}", *values):
        status = row["status"] and database.build(EpicStatus, json.loads(row["status"]))
        options = json.loads(row["options"])
        records.append(database.build(EpicRecord, row, status=status, options=options))
    return records


def find(project: Project, epic_id: str) -> EpicRecord | None:
    return next(iter(_select(project, "id = ?1 COLLATE NOCASE ORDER BY id != ?1", epic_id)), None)


def begin(
    project: Project,
    epic: Bead,
    flow_run_id: str,
    flow_run_url: str,
    options: dict[str, Any],
    *,
    retry_failed: bool,
) -> None:
    """Record a new run of the epic. Children that still run are kept."""
    run = {"flow_run_id": flow_run_id, "flow_run_url": flow_run_url, "options": json.dumps(options)}
    with database.transaction(project):
        earlier = find(project, epic.id)
        # Failures count from this time.
        since = earlier.started_at if earlier and not retry_failed else time.time()
        database.query(project, "DELETE FROM epics WHERE id = ?", epic.id)
        database.insert(project, "epics", id=epic.id, title=epic.title, started_at=since, **run)
        if retry_failed:
            sql = "DELETE FROM epic_children WHERE epic = ? AND failure NOTNULL"
            database.query(project, sql, epic.id)


def start_lock(project: Project, epic_id: str) -> AbstractContextManager[bool]:
    """Be the only one to start the epic's beads, or to stop them from starting."""
    return locked(project.state / Lock.EPIC_START.of(safe_name(epic_id)))


def set_paused(project: Project, epic_id: str, paused: bool) -> None:
    database.update(project, "epics", {"id": epic_id}, paused=paused)


def is_paused(project: Project, epic_id: str) -> bool:
    return bool(database.query(project, "SELECT 1 FROM epics WHERE id = ? AND paused", epic_id))


def mark_closing(project: Project, epic_id: str) -> None:
    database.update(project, "epics", {"id": epic_id}, closing=True)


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
    """Record the failure of a bead that could not even be given a run."""
    sql = "REPLACE INTO epic_children VALUES (?, ?, '', ?)"
    database.query(project, sql, epic_id, bead_id, failure)


def end_child(project: Project, flow_run_id: str, failure: str | None) -> None:
    if failure is None:
        database.query(project, "DELETE FROM epic_children WHERE flow_run_id = ?", flow_run_id)
    else:
        sql = "UPDATE epic_children SET failure = ? WHERE flow_run_id = ?"
        database.query(project, sql, failure, flow_run_id)


def children(project: Project, epic_id: str) -> dict[str, str]:
    """Return the id of each child run that has not ended, by its bead."""
    sql = "SELECT bead, flow_run_id FROM epic_children WHERE epic = ? AND failure IS NULL"
    return dict(map(tuple, database.query(project, sql, epic_id)))


def failures(project: Project, epic_id: str) -> dict[str, str]:
    """Return why each bead has failed since the run began, unless accepted or revised after."""
    of_runs = "SELECT bead, failure FROM epic_children WHERE epic = ? AND failure NOTNULL"
    of_sessions = (
        "SELECT bead, detail, accepted FROM sessions WHERE ticket IS NULL AND role = 'author'"
        " AND ended_at >= (SELECT started_at FROM epics WHERE id = ?)"
        " AND NOT EXISTS (SELECT 1 FROM revisions WHERE bead = sessions.bead AND at > ended_at)"
        " ORDER BY number"
    )
    found = dict(map(tuple, database.query(project, of_runs, epic_id)))
    for bead, detail, accepted in database.query(project, of_sessions, epic_id):
        if accepted:
            found.pop(bead, None)
        else:
            found[bead] = detail
    return found


def canceled_beads(project: Project, epic_id: str) -> set[str]:
    """Return the beads whose last session since the run began was ended by the user."""
    sql = """SELECT bead, outcome FROM sessions WHERE epic = ?1 AND role = 'author'
             AND ended_at >= (SELECT started_at FROM epics WHERE id = ?1) ORDER BY number"""
    outcomes = dict(map(tuple, database.query(project, sql, epic_id)))
    return {bead for bead, outcome in outcomes.items() if outcome == "canceled"}


def running_epics(project: Project) -> list[EpicRecord]:
    return _select(project, "ended_at IS NULL")


def recent_epics(project: Project, since: float) -> list[EpicRecord]:
    """Return the epics that run, or have ended since then, newest first."""
    return _select(project, "coalesce(ended_at > ?, 1) ORDER BY started_at DESC", since)


def epic_of_run(project: Project, flow_run_id: str) -> EpicRecord | None:
    return next(iter(_select(project, "flow_run_id = ?", flow_run_id)), None)
