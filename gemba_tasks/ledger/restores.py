"""A restore's plan as the ledger keeps it, from its nonce to its outcome."""

import json
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gemba_tasks.core.errors import explain
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import audit, database

NONCE_SECONDS = 15 * 60


@dataclass
class Move:
    """What happens to one worktree."""

    worktree: str
    now: str
    """The snapshot that the plan was made from; once it is confirmed, the one that undoes it."""
    target: str
    head: str | None
    branch: str | None
    new_head: str | None = None
    digest: str = ""
    """Of the planned changes."""
    steps: list[Any] = field(default_factory=list)
    staged: dict[str, list[str]] = field(default_factory=dict)
    """With `steps`, the journal: filled only while the restore is under way."""
    removed: bool = False
    """The worktree has been removed, and is first checked out again. `now` is its last snapshot."""
    attach: bool = False
    """Git no longer knows the folder, which becomes a worktree on `head` and `branch` again."""

    @property
    def path(self) -> Path:
        return Path(self.worktree)


@dataclass(frozen=True)
class RefMove:
    """A branch or tag that is made, moved or deleted, or a stash entry that comes or goes."""

    name: str
    old: str | None
    new: str | None
    message: str = ""

    def reversed(self) -> RefMove:
        return RefMove(self.name, self.new, self.old, self.message)


@dataclass
class Rewind:
    session: str
    mark: str
    """Where it stood when the plan was made."""
    with_memory: bool
    """Whether the plan promised that the agent's own memory moves too."""
    keep_turns: int | None = None
    return_to: str | None = None


@dataclass
class RestorePlan:
    nonce: str
    asked: str
    resolved: str
    scope: str
    paths: list[str]
    moves: list[Move]
    session: str | None = None
    beads: str | None = None
    bead_changes: list[list[str]] = field(default_factory=list)
    conversation: Rewind | None = None
    changed: int = 0
    refs: str | None = None
    """The target's blob of refs."""
    ref_moves: list[RefMove] = field(default_factory=list)
    remote_tips: list[str] = field(default_factory=list)
    """What was known to be pushed when the plan was made."""
    epics: list[str] = field(default_factory=list)
    """Those whose branches move."""
    new_repository: bool = False
    epic: str | None = None
    """Set if only that epic is taken back."""

    @property
    def counts(self) -> dict[str, int]:
        refs = len(self.ref_moves) + len([move for move in self.moves if move.new_head])
        return {"files": self.changed, "beads": len(self.bead_changes), "refs": refs}


@dataclass
class Restore:
    plan: RestorePlan
    state: str
    expires_at: float
    started_at: float | None
    undo_checkpoint: str | None
    result: dict[str, Any] | None


def save_plan(project: Project, plan: RestorePlan) -> float:
    """Keep a new plan, and say when it expires."""
    expires = time.time() + NONCE_SECONDS
    row = {"nonce": plan.nonce, "state": "planned", "plan": json.dumps(plan, default=vars)}
    database.insert(project, "restores", expires_at=expires, **row)
    return expires


def update_plan(project: Project, plan: RestorePlan, state: str, **columns: object) -> None:
    stored = json.dumps(plan, default=vars)
    database.update(project, "restores", {"nonce": plan.nonce}, state=state, plan=stored, **columns)


def with_nonce(project: Project, nonce: str) -> Restore | None:
    return next(iter(_select(project, "nonce = ?", nonce)), None)


def in_state(project: Project, *states: str) -> list[Restore]:
    """List the restores in any of these states, the latest first."""
    return _select(project, "state IN (SELECT value FROM json_each(?))", json.dumps(states))


def delete_expired_plans(project: Project) -> None:
    sql = "DELETE FROM restores WHERE state = 'planned' AND expires_at < ?"
    database.query(project, sql, time.time())


def _select(project: Project, where: str, *values: object) -> list[Restore]:
    # By the order of their checkpoints, which a clock that jumps cannot upset.
    order = "(SELECT number FROM checkpoints WHERE id = undo_checkpoint)"
    sql = f"SELECT * FROM restores WHERE {where} ORDER BY {order} DESC"
    return [
        database.build(
            Restore, row, plan=_load(row["plan"]), result=json.loads(row["result"] or "null")
        )
        for row in database.query(project, sql, *values)
    ]


def audit_failure(
    project: Project, action: str, asked: str, resolved: str, error: Exception
) -> None:
    failure = explain(error)
    outcome = f"{'refused' if failure.exit_status > 1 else 'failed'}: {failure.message}"
    with suppress(sqlite3.OperationalError):  # A full disk must not hide the first error.
        audit.record(
            project, action, asked=asked, resolved=resolved, outcome=one_line(outcome, 500)
        )


def _load(text: str) -> RestorePlan:
    fields = json.loads(text)
    talk = fields["conversation"] and database.build(Rewind, fields["conversation"])
    moves = [database.build(Move, move) for move in fields["moves"]]
    refs = [database.build(RefMove, move) for move in fields.get("ref_moves", ())]
    return database.build(RestorePlan, fields, moves=moves, conversation=talk, ref_moves=refs)
