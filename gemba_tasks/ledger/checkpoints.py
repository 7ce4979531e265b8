"""Checkpoints as the ledger records them."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database

AUTO = "auto"
"""The trigger of the checkpoints that the service takes when a main checkout has changed."""


class Part(NamedTuple):
    """One worktree's share of a checkpoint."""

    worktree: Path
    snapshot: str
    head: str | None
    branch: str | None


@dataclass(frozen=True)
class Checkpoint:
    id: str
    created_at: float
    trigger: str
    label: str | None
    session_id: str | None
    scope: str
    """`worktree` or `project`."""
    beads: str | None
    """The blob that holds the beads' states."""
    skipped: list[dict[str, str]]
    parts: Sequence[Part]
    """For a project, the main checkout comes first."""
    refs: str | None = None
    """The blob that lists the branches, tags and stash."""

    @property
    def head(self) -> str | None:
        return self.parts[0].head

    def part(self, worktree: Path) -> Part | None:
        return next((part for part in self.parts if part.worktree == worktree), None)

    def describe(self) -> str:
        return f"checkpoint {self.id} ({self.label or self.trigger}, {iso(self.created_at)})"

    def as_json(self) -> dict[str, Any]:
        branch = self.parts[0].branch
        return {
            "id": self.id,
            "label": self.label,
            "trigger": self.trigger,
            "created_at": iso(self.created_at),
            "head": self.head,
            "branch": branch and branch.removeprefix("refs/heads/"),
            "scope": self.scope,
            "session": self.session_id,
            "worktrees": [str(part.worktree) for part in self.parts],
            "beads": self.beads is not None,
            "refs": self.refs is not None,
            "skipped": self.skipped,
        }


def record(
    project: Project, parts: Sequence[Part], skipped: list[dict[str, str]], **facts: str | None
) -> Checkpoint:
    """Add a checkpoint that was taken now."""
    row: dict[str, Any] = {"label": None, "session_id": None, "beads": None, **facts}
    row |= {"id": f"cp-{os.urandom(5).hex()}", "created_at": time.time()}
    _insert(project, taken := Checkpoint(skipped=skipped, parts=parts, **row))
    return taken


def replace_all(project: Project, oldest_first: Sequence[Checkpoint]) -> None:
    with database.transaction(project):
        database.query(project, "DELETE FROM checkpoints")
        database.query(project, "DELETE FROM checkpoint_parts")
        for each in oldest_first:
            _insert(project, each)


def _insert(project: Project, checkpoint: Checkpoint) -> None:
    row = {name: value for name, value in vars(checkpoint).items() if name != "parts"}
    with database.transaction(project):
        database.insert(project, "checkpoints", **row | {"skipped": json.dumps(checkpoint.skipped)})
        number = database.query(project, "SELECT last_insert_rowid()")[0][0]
        for part in checkpoint.parts:
            database.insert(
                project,
                "checkpoint_parts",
                checkpoint=number,
                worktree=os.fsencode(part.worktree),
                snapshot=part.snapshot,
                head=part.head,
                branch=part.branch and os.fsencode(part.branch),
            )


def ids(project: Project) -> set[str]:
    return {row[0] for row in database.query(project, "SELECT id FROM checkpoints")}


def latest_of(project: Project, worktree: Path) -> Checkpoint | None:
    """Return the newest checkpoint that holds this worktree."""
    newest = "number = (SELECT max(checkpoint) FROM checkpoint_parts WHERE worktree = ?)"
    return next(iter(_select(project, newest, os.fsencode(worktree))), None)


def latest_refs(project: Project) -> str | None:
    sql = "SELECT refs FROM checkpoints WHERE refs NOTNULL ORDER BY number DESC LIMIT 1"
    return next((row[0] for row in database.query(project, sql)), None)


def list_checkpoints(project: Project) -> list[Checkpoint]:
    """Return them all, newest first."""
    return _select(project, "1")


def latest(project: Project, trigger: str | None = None) -> Checkpoint | None:
    """Return the newest checkpoint, or the newest with this trigger."""
    newest = "number = (SELECT max(number) FROM checkpoints WHERE trigger = coalesce(?, trigger))"
    return next(iter(_select(project, newest, trigger)), None)


def of_live_sessions(project: Project) -> set[str]:
    live = "session_id IN (SELECT id FROM sessions WHERE ended_at IS NULL)"
    return {each.id for each in _select(project, live)}


def delete(project: Project, id_: str) -> None:
    (row,) = database.query(project, "DELETE FROM checkpoints WHERE id = ? RETURNING number", id_)
    database.query(project, "DELETE FROM checkpoint_parts WHERE checkpoint = ?", row[0])
    database.query(project, "DELETE FROM restores WHERE undo_checkpoint = ?", id_)


def _select(project: Project, where: str, *values: object) -> list[Checkpoint]:
    rows = database.query(
        project,
        "SELECT * FROM checkpoints JOIN checkpoint_parts ON checkpoint = number"
        f" WHERE {where} ORDER BY number DESC, checkpoint_parts.rowid",
        *values,
    )
    found = []
    for _, group in groupby(rows, lambda row: row["number"]):
        first, *rest = group
        parts = [
            Part(Path(os.fsdecode(r["worktree"])), r["snapshot"], r["head"], _text(r["branch"]))
            for r in (first, *rest)
        ]
        skipped = json.loads(first["skipped"])
        found.append(database.build(Checkpoint, first, skipped=skipped, parts=parts))
    return found


def named(project: Project, name: str) -> list[Checkpoint]:
    """Find the checkpoint with this id, or else those with this label."""
    name = name.strip().encode(errors="replace").decode()
    by_id = _select(project, "id = ?", name.lower())
    return by_id or _select(project, "label = ? COLLATE NOCASE", name)


def find_checkpoint(project: Project, name: str) -> Checkpoint:
    if not (found := named(project, name)):
        raise Refused(
            "no_such_checkpoint",
            f'no checkpoint has the id or label "{name}".',
            "List them:  gemba checkpoint list",
        )
    if len(found) > 1:
        raise ambiguous(name, [each.describe() for each in found])
    return found[0]


def ambiguous(asked: str, candidates: Sequence[str]) -> Refused:
    lines = [f'"{asked}" has more than one reading:', *candidates[:20]]
    return Refused("ambiguous_target", "\n  ".join(lines), "Name the one you mean.")


def _text(stored: bytes | None) -> str | None:
    return os.fsdecode(stored) if stored else None


def taken_between(project: Project, since: float, until: float) -> list[tuple[str | None, str]]:
    """Return the session and the trigger of each checkpoint in the span."""
    sql = "SELECT session_id, trigger FROM checkpoints WHERE created_at BETWEEN ? AND ?"
    return [(row[0], row[1]) for row in database.query(project, sql, since, until)]
