"""Sessions in the ledger."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.locks import locked
from gemba_tasks.core.project import Project, in_every_project
from gemba_tasks.ledger import database, placements
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.scm.branches import safe_name

Outcome = Literal["completed", "failed", "canceled"]


@dataclass(frozen=True, repr=False)
class Session:
    project: Project
    id: str
    bead: str
    title: str
    epic: str | None
    ticket: str | None
    """Set if the bead came from the lead of several hosts, which then keeps it in Beads."""
    profile: Profile
    traits: Traits
    worktree: Path
    branch: str
    base: str
    """The branch that the work is for."""
    base_commit: str
    """Where the bead's own commits begin."""
    keep: bool
    flow_run_id: str | None
    flow_run_url: str | None
    created_at: float
    ended_at: float | None

    state: str
    """What the operator is shown. `store.update` derives it from the rest."""
    phase: str
    """What the agent was last seen, or said, to be doing."""
    state_source: str
    detail: str
    activity: str
    """The running or latest tool call."""
    degraded: str | None
    """Why the provider's events cannot be trusted now."""
    paused: bool

    process: Literal["none", "running", "exited", "stopping"]
    launches: int
    command: list[str]
    attach_command: list[str]
    pane_id: str | None
    container_id: str | None
    exit_status: int | None
    notes: dict[str, Any]
    """The provider's own state, such as the id of its conversation."""

    start_checkpoint: str | None
    signals: int
    reviewed: int
    """While below `signals`, something has happened that the run has yet to judge."""
    done: bool
    """The agent, or the operator, says that the work is finished."""
    waived: list[str]
    """Kinds of escalation that the operator has approved."""
    follow_up: str
    """Text to give the agent as soon as it can take it."""
    wake_at: float | None
    """When a provider's limit should have lifted."""
    finished: bool
    """The work was accepted. With `keep`, the agent lives on."""
    outcome: Outcome | None
    """Set when the end is decided; `ended_at` follows once all is cleared away."""

    slots: list[str]
    tokens_in: int
    tokens_out: int
    attempts: int
    """Failed checks and merges."""
    active_seconds: float
    active_since: float | None
    """On the monotonic clock, which stands still while the machine sleeps."""

    def __repr__(self) -> str:
        return f"Session({self.id}, {self.bead})"

    @property
    def agent(self) -> str:
        return self.profile.name

    @property
    def actor(self) -> str:
        """Who holds the bead, as Beads is told."""
        return f"gemba/{self.id}"

    @property
    def cwd(self) -> str:
        """The worktree, as the agent sees it."""
        return self.profile.container.cwd if self.profile.container else str(self.worktree)

    @cached_property
    def folder(self) -> Path:
        """The session's files. A container sees only `kit` and `spool`."""
        return self.project.state.joinpath("sessions", self.id)

    @property
    def kit(self) -> Path:
        """What the agent is given: the prompt, `bin`, `inbox` and the provider's files."""
        return self.folder / "kit"

    @property
    def inbox(self) -> Path:
        """Answers and commands for the provider's hooks or driver."""
        return self.kit / "inbox"

    @property
    def prompt_file(self) -> Path:
        return self.kit / "prompt.md"

    @property
    def spool(self) -> Path:
        return self.folder / "spool"

    @property
    def transcript(self) -> Path:
        return self.folder / "transcript.log"

    def caller_environment(self) -> dict[str, str]:
        """The variables of the command that dispatched it. They are deleted when it ends."""
        try:
            variables: dict[str, str] = json.loads((self.folder / "environment.json").read_text())
        except FileNotFoundError:
            return {}
        return variables


_JSON = ("command", "attach_command", "notes", "waived", "slots")
_FLAGS = ("keep", "paused", "done", "finished")


def select(project: Project, where: str, *values: object) -> list[Session]:
    rows = database.query(project, f"SELECT * FROM sessions WHERE {where}", *values)
    return [_session(project, row) for row in rows]


def live_sessions(project: Project) -> list[Session]:
    return sorted(select(project, "ended_at IS NULL"), key=lambda session: session.created_at)


def sessions_everywhere(where: str, *values: object) -> list[Session]:
    return in_every_project(lambda project: select(project, where, *values))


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
    database.insert(project, "sessions", **{name: _column(each) for name, each in fields.items()})
    return select(project, "id = ?", fields["id"])[0]


def update(session: Session, *, at: float | None = None, **changes: Any) -> Session:
    """Change a session as of the time `at`, derive its state afresh, and wake its run."""
    with database.transaction(session.project):
        before = reload(session)
        after = replace(before, **changes)
        waiting = _waiting_on(after)
        changes |= {"state": _state(after, waiting), **_time_spent(before, after, waiting, at)}
        columns = ", ".join(f"{name} = ?" for name in changes)
        values = [*map(_column, changes.values()), session.id]
        database.query(session.project, f"UPDATE sessions SET {columns} WHERE id = ?", *values)
    wake(session)
    return replace(before, **changes)


def wake(session: Session) -> None:
    """The run watches the spool's modification time."""
    with suppress(FileNotFoundError):
        os.utime(session.spool)


@contextmanager
def control_lock(session: Session) -> Iterator[Session]:
    """Be the only one to start, stop or type into this session. Yields it afresh."""
    with locked(session.folder / "steering.lock"):
        yield reload(session)


@contextmanager
def claim_lock(project: Project, bead_id: str) -> Iterator[None]:
    """Be the only one to give this bead a session, or to remove its worktree."""
    with locked(project.state / "claims" / f"{safe_name(bead_id.lower())}.lock"):
        yield


def seconds_spent(session: Session) -> float:
    running = 0 if session.active_since is None else time.monotonic() - session.active_since
    return session.active_seconds + max(running, 0)


def _waiting_on(session: Session) -> set[str]:
    rows = database.query(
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
    return database.build(Session, fields, project=project)


@lru_cache
def _agent(profile: str, traits: str) -> tuple[Profile, Traits]:
    """Many sessions share these, and each is read again every few seconds."""
    return Profile.from_json(json.loads(profile)), database.build(Traits, json.loads(traits))
