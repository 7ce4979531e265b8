"""Sessions in the ledger. `sessions/lifecycle.py` holds every change that is made to one.

A session is one agent's run, seen together with the work that it serves and the claim on that
work's bead. Each of the three has a table, so that a reviewer can serve the same claim.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from gemba_tasks.core.clock import boot_id
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project, in_every_project
from gemba_tasks.ledger import database, placements
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.scm.branches import safe_name

Outcome = Literal["completed", "failed", "canceled"]
Role = Literal["author", "reviewer", "planner", "check"]


class Stage(StrEnum):
    CLAIMED = "claimed"
    """No agent has been started yet."""
    WORKING = "working"
    CHECKING = "checking"
    """The work is handed in: Gemba commits, checks and lands it."""
    PASSING = "passing"
    """The agent is stopped, and the next one of its `fallback` is being made ready."""
    ACCEPTED = "accepted"
    KEPT = "kept"
    """The bead is closed, and the agent lives on."""
    ENDING = "ending"
    """The outcome is decided, so anyone can finish what a crash leaves."""
    STOPPED = "stopped"
    """Nothing runs, and all is in a checkpoint."""
    ENDED = "ended"


@dataclass(frozen=True, kw_only=True, repr=False)
class Claim:
    """Gemba's hold on a bead."""

    claim_id: str
    bead: str
    title: str
    epic: str | None = None
    ticket: str | None = None
    """Set if the bead came from the lead of several hosts, which then keeps it in Beads."""
    keep: bool = False
    flow_run_id: str | None = None
    flow_run_url: str | None = None
    settled: bool = False
    """The bead has been closed or given back."""
    released: bool = False
    """Its author's session has ended, so the bead can be claimed again."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Work:
    """A branch for a claimed bead, and the verdict on it."""

    work_id: str
    claim_id: str
    worktree: Path
    branch: str
    base: str
    """The branch that the work is for."""
    base_commit: str
    """Where the bead's own commits begin."""
    attempts: int = 0
    """Failed checks and merges."""
    waived: list[str] = field(default_factory=list)
    """Kinds of escalation that the operator has approved."""
    accepted: bool = False
    verified_commit: str | None = None
    """The commit that was accepted. Ledgers of format 1 did not record it."""


@dataclass(frozen=True, kw_only=True)
class Share:
    """What one of a session's agents did and used. The session's own figures are the totals."""

    agent: str
    turns: int = 0
    seconds: float = 0
    attempts: int = 0
    tokens_in: int | None = None
    """None if it reports no tokens."""
    tokens_out: int | None = None
    commits: list[str] = field(default_factory=list)
    """Their subjects. This and the rest are set as it passes the session on."""
    reason: str = ""
    ended_at: float | None = None
    checkpoint: str | None = None
    limited_until: float | None = None
    """Until when it is taken to be unable to work. None if it left after its last attempt."""


@dataclass(frozen=True, kw_only=True, repr=False)
class AgentRun:
    """The process and conversation of the agent that has the session now."""

    id: str
    work_id: str
    role: Role = "author"
    profile: Profile
    traits: Traits
    created_at: float = field(default_factory=lambda: time.time())
    stage: Stage = Stage.CLAIMED
    outcome: Outcome | None = None
    ended_at: float | None = None

    state: str = "initializing"
    """What the operator is shown. It is derived from the rest."""
    phase: str = "initializing"
    """What the agent was last seen, or said, to be doing."""
    state_source: str = "backend"
    detail: str = ""
    activity: str = ""
    """The running or latest tool call."""
    degraded: str | None = None
    """Why the provider's events cannot be trusted now."""
    paused: bool = False
    frozen: bool = False
    """It is held still for a restore."""

    process: Literal["none", "running", "exited", "stopping"] = "none"
    launches: int = 0
    command: list[str] = field(default_factory=list)
    attach_command: list[str] = field(default_factory=list)
    pane_id: str | None = None
    container_id: str | None = None
    exit_status: int | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """The provider's own state, such as the id of its conversation."""
    start_checkpoint: str | None = None

    reported_done: bool = False
    """The agent, or the operator, says that the work is finished."""
    judge_at: float | None = None
    """When to judge a turn that has ended, or an exit. None once that is done."""
    nudges: int = 0
    """How often it was told to finish, since its last feedback."""
    follow_up: str = ""
    """Text to give the agent as soon as it can take it."""
    wake_at: float | None = None
    """When a provider's limit should have lifted."""
    leaving: str = ""
    """Why the session should pass to another agent, in words that follow this one's name."""
    given_up: bool = False
    """It has used its last attempt, so the session fails unless another agent takes it."""
    earlier: list[Share] = field(default_factory=list)
    """The agents that had the session before this one."""
    slots: list[str] = field(default_factory=list)
    faults: int = 0
    """How often its run has broken off since the last turn began."""

    tokens_in: int = 0
    tokens_out: int = 0
    active_seconds: float = 0
    active_since: float | None = None
    """On the monotonic clock, which stands still while the machine sleeps."""
    active_boot: str | None = None
    """The boot that `active_since` belongs to."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Session(Claim, Work, AgentRun):
    """A session as the ledger held it at one moment."""

    project: Project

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


# Each table, with its key and its columns.
_TABLES = {
    name: (key, [each.name for each in fields(kind)])
    for name, key, kind in (
        ("claims", "claim_id", Claim),
        ("work", "work_id", Work),
        ("agent_runs", "id", AgentRun),
    )
}
_JSON = ("command", "attach_command", "notes", "waived", "slots")
_FLAGS = [each.name for each in fields(Session) if each.type is bool]
_AUTHOR = "role = 'author'"
_BLOCKING = "closed_at IS NULL AND urgency = 'blocking'"
_moment: ContextVar[float | None] = ContextVar("moment", default=None)


def new_id() -> str:
    return f"s-{os.urandom(5).hex()}"


def create(project: Project, **values: Any) -> Session:
    """Record a claim, its work and its author's run. All three have the session's id."""
    values |= dict.fromkeys(("id", "claim_id", "work_id"), values.get("id") or new_id())
    return _insert(Session(project=project, **values), list(_TABLES))


def join(author: Session, profile: Profile, traits: Traits, folder: Path, commit: str) -> Session:
    """Record a reviewer under the author's claim, with a checkout of `commit` in `folder`."""
    name = new_id()
    work = Work(
        work_id=name,
        claim_id=author.claim_id,
        worktree=folder / f"review-{name}",
        branch="",
        base=author.branch,
        base_commit=commit,
    )
    run = AgentRun(id=name, work_id=name, role="reviewer", profile=profile, traits=traits)
    return _insert(replace(author, **vars(work) | vars(run)), ["work", "agent_runs"])


def delete(session: Session) -> None:
    """Forget a session whose claim did not go through."""
    with database.transaction(session.project):
        database.query(session.project, "DELETE FROM escalations WHERE session = ?", session.id)
        for table, (key, _) in _TABLES.items():
            database.query(session.project, f"DELETE FROM {table} WHERE {key} = ?", session.id)


def change(session: Session, rule: Callable[[Session], Session]) -> Session:
    """Store what `rule` makes of the session as it is now, and wake its run.

    Its state and its time are derived afresh.
    """
    with database.transaction(session.project):
        before = reload(session)
        after = _derived(before, rule(before))
        for table, (key, columns) in _TABLES.items():
            changes = {
                name: _column(value)
                for name in columns
                if (value := getattr(after, name)) != getattr(before, name)
            }
            if changes:
                database.update(session.project, table, {key: getattr(after, key)}, **changes)
    wake(session)
    return after


def rederive(session: Session) -> None:
    """Bring the state and the time up to date, after an escalation has opened or closed."""
    change(session, lambda same: same)


@contextmanager
def as_of(moment: float) -> Iterator[None]:
    """Date the changes within back to `moment`, as for a report that is read late."""
    token = _moment.set(moment)
    try:
        yield
    finally:
        _moment.reset(token)


def wake(session: Session) -> None:
    """Make the session's run look again. It watches the spool's modification time."""
    with suppress(FileNotFoundError):
        os.utime(session.spool)


@contextmanager
def control_lock(session: Session) -> Iterator[Session]:
    """Be the only one to start, stop or type into this session. Yields it afresh."""
    with locked(session.folder / Lock.CONTROL):
        yield reload(session)


@contextmanager
def claim_lock(project: Project, bead_id: str) -> Iterator[None]:
    """Be the only one to give this bead a session, or to remove its worktree."""
    with locked(project.state / Lock.CLAIM.of(safe_name(bead_id.lower()))):
        yield


def seconds_spent(session: Session) -> float:
    """Return the agent's working time so far."""
    return session.active_seconds + _running_for(session, time.monotonic())


def reload(session: Session) -> Session:
    return _select(session.project, "id = ?", session.id)[0]


def find_session(project: Project, reference: str) -> Session:
    """Find a session by its id, or the latest author's session by its bead's id."""
    found = _select(project, "id = ?", reference) or sessions_of(project, reference)
    any_case = f"id = ?1 COLLATE NOCASE OR (bead = ?1 COLLATE NOCASE AND {_AUTHOR})"
    found = found or _select(project, any_case, reference)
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


def all_sessions(project: Project) -> list[Session]:
    return _select(project, "1")


def live_sessions(project: Project) -> list[Session]:
    return _select(project, "ended_at IS NULL")


def live_sessions_everywhere() -> list[Session]:
    return in_every_project(live_sessions)


def live_beads(project: Project) -> dict[str, bool]:
    """Return the beads that are claimed, and whether the work of each has been accepted."""
    sql = """SELECT bead, accepted FROM claims JOIN work ON work_id = claims.claim_id
             WHERE NOT released"""
    return {bead: bool(accepted) for bead, accepted in database.query(project, sql)}


def waiting_beads(project: Project) -> set[str]:
    """Return the claimed beads that wait for a person."""
    sql = (
        "SELECT sessions.bead FROM escalations JOIN sessions ON sessions.id = session"
        f" WHERE {_BLOCKING} AND ended_at IS NULL"
    )
    return {row[0] for row in database.query(project, sql)}


def beads_with_a_turn(project: Project) -> set[str]:
    """Return the beads whose live session has begun a turn."""
    sql = "SELECT bead FROM sessions WHERE ended_at IS NULL AND id IN (SELECT session FROM turns)"
    return {row[0] for row in database.query(project, sql)}


def sessions_of(project: Project, bead_id: str) -> list[Session]:
    """Return the sessions of the bead's authors."""
    return _select(project, f"bead = ? AND {_AUTHOR}", bead_id)


def reviewers_of(author: Session) -> list[Session]:
    return _select(author.project, "claim_id = ? AND role = 'reviewer'", author.claim_id)


def sessions_of_epic(project: Project, epic_id: str) -> list[Session]:
    return _select(project, f"epic = ? AND {_AUTHOR}", epic_id)


def sessions_of_run(project: Project, flow_run_id: str) -> list[Session]:
    return _select(project, f"flow_run_id = ? AND {_AUTHOR}", flow_run_id)


def sessions_of_run_everywhere(flow_run_id: str) -> list[Session]:
    return in_every_project(lambda project: sessions_of_run(project, flow_run_id))


def sessions_between(project: Project, since: float, until: float) -> list[Session]:
    """Return the sessions that were live at some time in the span."""
    return _select(project, "created_at <= ? AND coalesce(ended_at >= ?, 1)", until, since)


def sessions_with_slots(project: Project) -> list[Session]:
    return _select(project, "slots != '[]'")


def run_ids_of_epic(project: Project, epic_id: str) -> dict[str, str]:
    """Return the latest run of each of the epic's beads."""
    sql = "SELECT bead, flow_run_id FROM claims WHERE epic = ? ORDER BY rowid"
    return dict(map(tuple, database.query(project, sql, epic_id)))


def accepted_outside(project: Project, epic_id: str) -> list[tuple[str, str]]:
    """Return the session and the bead of all work that was accepted apart from this epic."""
    where = f"accepted AND epic IS NOT ? AND {_AUTHOR}"
    sql = f"SELECT id, bead FROM sessions WHERE {where} ORDER BY number"
    return [(row["id"], row["bead"]) for row in database.query(project, sql, epic_id)]


def latest_in_worktree(project: Project, worktree: Path) -> Session | None:
    return _latest(project, "worktree = ?", str(worktree))


def latest_on_branch(project: Project, branch: str, worktree: Path) -> Session | None:
    """Return the latest session on the branch, or else live in this worktree."""
    where = "branch = ? OR (worktree = ? AND ended_at IS NULL)"
    return _latest(project, where, branch, str(worktree))


def latest_unaccepted(project: Project) -> list[Session]:
    """Return each bead's latest session whose agent ran, if it came to nothing."""
    latest = f"SELECT max(number) FROM sessions WHERE launches AND {_AUTHOR} GROUP BY bead"
    return _select(project, f"outcome NOTNULL AND NOT accepted AND number IN ({latest})")


def latest_failed(project: Project) -> list[Session]:
    """Return each bead's latest session, if it failed."""
    latest = f"SELECT max(number) FROM sessions WHERE {_AUTHOR} GROUP BY bead"
    return _select(project, f"state = 'failed' AND number IN ({latest})")


def recently_ended(project: Project, since: float, most: int) -> list[Session]:
    """Return the sessions that have ended since then, the latest first."""
    return _select(project, "ended_at > ?", since, order=f"ended_at DESC LIMIT {most:d}")


def ended_with_events(project: Project, before: float) -> list[Session]:
    """Return some of the sessions that ended before then and still have their events."""
    where = "ended_at < ? AND id IN (SELECT session FROM events)"
    return _select(project, where, before, order="number LIMIT 100")


def _select(project: Project, where: str, *values: object, order: str = "number") -> list[Session]:
    sql = f"SELECT * FROM sessions WHERE {where} ORDER BY {order}"
    return [_session(project, row) for row in database.query(project, sql, *values)]


def _latest(project: Project, where: str, *values: object) -> Session | None:
    found = _select(project, f"({where}) AND {_AUTHOR}", *values, order="number DESC LIMIT 1")
    return found[0] if found else None


def _insert(session: Session, tables: list[str]) -> Session:
    with database.transaction(session.project):
        for table in tables:
            row = {name: _column(getattr(session, name)) for name in _TABLES[table][1]}
            database.insert(session.project, table, **row)
    return reload(session)


def _derived(before: Session, after: Session) -> Session:
    """Work out the state that is shown, and charge the time since the last change."""
    sql = f"SELECT kind FROM escalations WHERE session = ? AND {_BLOCKING}"
    waiting = {row["kind"] for row in database.query(after.project, sql, after.id)}
    now, at = time.monotonic(), _moment.get()
    if at:
        now -= max(time.time() - at, 0)
        if before.active_since is not None and before.active_boot == boot_id():
            now = max(now, min(before.active_since, time.monotonic()))
    # An agent cannot stop the clock by saying that it is ready.
    idle = after.phase in ("ready", "completed") and after.state_source != "reported"
    stopped = waiting or idle or after.paused or after.wake_at or after.process != "running"
    return replace(
        after,
        state=_state(after, waiting),
        active_seconds=after.active_seconds + _running_for(before, now),
        active_since=None if stopped else now,
        active_boot=boot_id(),
    )


def _running_for(session: Session, now: float) -> float:
    """Return the time since the clock was last read. That of an earlier boot is unknown."""
    if session.active_since is None or session.active_boot != boot_id():
        return 0
    return max(now - session.active_since, 0)


def _state(session: Session, waiting: set[str]) -> str:
    if session.outcome and session.ended_at:
        return "completed" if session.accepted else session.outcome
    if session.paused:
        return "suspended"
    if waiting - {"turn_unfinished"}:
        return "prompting"
    if session.degraded or session.wake_at:
        return "stalled"
    return session.phase


def _column(value: object) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, list | dict):
        return json.dumps(value, default=asdict)
    return str(value) if isinstance(value, Path) else value


def _session(project: Project, row: sqlite3.Row) -> Session:
    values = dict(row)
    values |= {name: json.loads(values[name]) for name in _JSON}
    values |= {name: bool(values[name]) for name in _FLAGS}
    values["earlier"] = [database.build(Share, each) for each in json.loads(values["earlier"])]
    values["profile"], values["traits"] = _agent(values["profile"], values["traits"])
    values |= {"worktree": Path(values["worktree"]), "stage": Stage(values["stage"])}
    return database.build(Session, values, project=project)


@lru_cache
def _agent(profile: str, traits: str) -> tuple[Profile, Traits]:
    """Parse a stored profile and its traits, once for all the sessions that share them."""
    return Profile.from_json(json.loads(profile)), database.build(Traits, json.loads(traits))
