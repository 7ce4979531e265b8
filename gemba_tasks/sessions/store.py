"""Sessions in the ledger."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from gemba_tasks import ledger
from gemba_tasks.agents.profile import Profile
from gemba_tasks.agents.provider import Traits
from gemba_tasks.errors import Refused
from gemba_tasks.hosts import placements
from gemba_tasks.locks import locked
from gemba_tasks.project import Project, known_projects
from gemba_tasks.scm.branches import safe_name
from gemba_tasks.sessions.model import Session

_JSON = ("command", "attach_command", "notes", "waived", "slots")
_FLAGS = ("keep", "paused", "done", "finished")


def select(project: Project, where: str, *values: object) -> list[Session]:
    rows = ledger.query(project, f"SELECT * FROM sessions WHERE {where}", *values)
    return [_session(project, row) for row in rows]


def live_sessions(project: Project) -> list[Session]:
    return sorted(select(project, "ended_at IS NULL"), key=lambda session: session.created_at)


def sessions_everywhere(where: str, *values: object) -> list[Session]:
    return [each for project in known_projects() for each in select(project, where, *values)]


def all_sessions(project: Project) -> list[Session]:
    return select(project, "1 ORDER BY rowid")


def sessions_of(project: Project, bead_id: str) -> list[Session]:
    """Oldest first."""
    return select(project, "bead = ? ORDER BY rowid", bead_id)


def find_session(project: Project, reference: str) -> Session:
    """By its id, or a bead's id for that bead's latest session."""
    found = select(project, "id = ?", reference) or sessions_of(project, reference)
    found = found or select(project, "?1 COLLATE NOCASE IN (id, bead) ORDER BY rowid", reference)
    if not found and (placed := placements.of_session(project, reference)):
        raise Refused(
            "on_another_host",
            f"the session of {placed.bead} is on {placed.host}.",
            f"Run this command there, in {placed.root}",
        )
    if not found:
        raise Refused(
            "unknown_session",
            f'"{reference}" is neither a session nor a bead that has had one.',
            "List the sessions:  gemba status --all",
        )
    return found[-1]


def reload(session: Session) -> Session:
    return select(session.project, "id = ?", session.id)[0]


def create(project: Project, **fields: object) -> Session:
    fields = {"id": f"s-{os.urandom(5).hex()}", "created_at": time.time(), **fields}
    ledger.insert(project, "sessions", **{name: _column(each) for name, each in fields.items()})
    return select(project, "id = ?", fields["id"])[0]


def update(session: Session, *, at: float | None = None, **changes: Any) -> Session:
    """Change a session as of the time `at`, derive its state afresh, and wake its run."""
    with ledger.transaction(session.project):
        before = reload(session)
        after = replace(before, **changes)
        waiting = _waiting_on(after)
        changes |= {"state": _state(after, waiting), **_time_spent(before, after, waiting, at)}
        columns = ", ".join(f"{name} = ?" for name in changes)
        values = [*map(_column, changes.values()), session.id]
        ledger.query(session.project, f"UPDATE sessions SET {columns} WHERE id = ?", *values)
    wake(session)
    return replace(before, **changes)


def wake(session: Session) -> None:
    """The run watches the spool's modification time."""
    with suppress(FileNotFoundError):
        os.utime(session.spool)


@contextmanager
def steering(session: Session) -> Iterator[Session]:
    """Be the only one to start, stop or type into this session. Yields it afresh."""
    with locked(session.folder / "steering.lock"):
        yield reload(session)


@contextmanager
def claiming(project: Project, bead_id: str) -> Iterator[None]:
    """Be the only one to give this bead a session, or to remove its worktree."""
    with locked(project.state / "claims" / f"{safe_name(bead_id.lower())}.lock"):
        yield


def seconds_spent(session: Session) -> float:
    running = 0 if session.active_since is None else time.monotonic() - session.active_since
    return session.active_seconds + max(running, 0)


def _waiting_on(session: Session) -> set[str]:
    rows = ledger.query(
        session.project,
        "SELECT kind FROM escalations"
        " WHERE session = ? AND closed_at IS NULL AND urgency = 'blocking'",
        session.id,
    )
    return {row["kind"] for row in rows}


def _state(session: Session, waiting: set[str]) -> str:
    if session.outcome and session.ended_at:
        return "completed" if session.finished else session.outcome
    if session.paused:
        return "suspended"
    if waiting - {"turn_unfinished"}:
        return "prompting"
    if session.degraded or session.wake_at:
        return "stalled"
    return session.phase


def _time_spent(
    before: Session, after: Session, waiting: set[str], at: float | None
) -> dict[str, float | None]:
    # A report read late, after the service was down, counts from when it was made.
    now = time.monotonic() - (max(time.time() - at, 0) if at else 0)
    now = max(now, min(before.active_since or now, time.monotonic()))
    spent = 0 if before.active_since is None else max(now - before.active_since, 0)
    # An agent cannot stop the clock by saying that it is ready.
    idle = after.phase in ("ready", "completed") and after.state_source != "reported"
    stopped = waiting or idle or after.paused or after.wake_at or after.process != "running"
    return {
        "active_seconds": before.active_seconds + spent,
        "active_since": None if stopped else now,
    }


def _column(value: object) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, list | dict):
        return json.dumps(value)
    return str(value) if isinstance(value, Path) else value


def _session(project: Project, row: sqlite3.Row) -> Session:
    fields = dict(row)
    fields |= {name: json.loads(fields[name]) for name in _JSON}
    fields |= {name: bool(fields[name]) for name in _FLAGS}
    fields["profile"], fields["traits"] = _agent(fields["profile"], fields["traits"])
    fields["worktree"] = Path(fields["worktree"])
    return Session(project, **fields)


@lru_cache
def _agent(profile: str, traits: str) -> tuple[Profile, Traits]:
    """Many sessions share these, and each is read again every few seconds."""
    return Profile.from_json(json.loads(profile)), Traits(**json.loads(traits))
