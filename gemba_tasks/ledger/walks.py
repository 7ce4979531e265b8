"""Walks and their items in the ledger."""

import time
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database

Kind = Literal["escalation", "failed", "closed", "filed"]
Decision = Literal["ratify", "modify", "reject", "defer", "handoff"]
# Not a decision: the matter was dealt with outside the walk.
SETTLED = "settled"
# The reason given when rejecting a filed bead closes it.
DISCARDED = "Rejected in a Gemba Walk"


@dataclass(frozen=True)
class Item:
    key: str
    """The same in every walk for the same matter, and different if a bead closes a second time."""
    kind: Kind
    bead: str
    title: str
    detail: str
    at: float
    escalation: str | None = None
    walk: int = 0
    number: int = 0
    decision: str | None = None
    note: str = ""
    outcome: str = ""

    def as_json(self) -> dict[str, Any]:
        shown = {name: value for name, value in asdict(self).items() if name not in ("key", "walk")}
        return shown | {"at": iso(self.at)}


@dataclass(frozen=True)
class Walk:
    id: int
    since: float
    started_at: float
    ended_at: float | None
    items: list[Item]

    @property
    def pending(self) -> list[Item]:
        return [item for item in self.items if not item.decision]

    def find(self, reference: str) -> Item:
        """Find an item by its number, its escalation's id or its bead's id."""
        wanted = reference.strip().lower()
        found = [item for item in self.items if wanted in (str(item.number), item.escalation)]
        found = found or [item for item in self.items if item.bead.lower() == wanted]
        found = [item for item in found if not item.decision] or found[-1:]
        if len(found) == 1:
            return found[0]
        numbers = " and ".join(str(item.number) for item in found)
        cause = f"is items {numbers}" if found else "is not on the agenda"
        fix = "Give an item's number. List them:  gemba walk --list"
        raise Refused("unknown_item", f'"{reference}" {cause}.', fix)


def latest_walk(project: Project) -> Walk | None:
    for row in database.query(project, "SELECT * FROM walks ORDER BY id DESC LIMIT 1"):
        return database.build(
            Walk, row, items=_select_items(project, "walk = ? ORDER BY number", row["id"])
        )
    return None


def _select_items(project: Project, where: str, *values: object) -> list[Item]:
    rows = database.query(project, f"SELECT * FROM walk_items WHERE {where}", *values)
    return [database.build(Item, row) for row in rows]


def rejected_item(project: Project, reference: str) -> Item | None:
    """Find an item as `Walk.find` does, if rejection is the last word on its bead."""
    named = "bead = ?1 COLLATE NOCASE OR escalation = ?1"
    numbered = "number = ?1 AND walk = (SELECT max(id) FROM walks)"
    order = "ORDER BY walk DESC, number DESC LIMIT 1"
    for item in _select_items(
        project, f"decision NOT NULL AND ({named} OR {numbered}) {order}", reference
    ):
        return item if item.decision == "reject" else None
    return None


def rejected_work(project: Project) -> list[str]:
    """The beads whose work was rejected, and that have had no session since."""
    # Beads keeps its times in whole seconds.
    newer = "SELECT 1 FROM sessions WHERE bead = walk_items.bead AND created_at > at + 1"
    where = f"decision = 'reject' AND kind = 'closed' AND NOT EXISTS ({newer})"
    return [item.bead for item in _select_items(project, where)]


def update_item(project: Project, item: Item, **changes: str) -> None:
    database.update(project, "walk_items", {"walk": item.walk, "number": item.number}, **changes)


def decided_items(project: Project) -> list[Item]:
    return _select_items(project, "decision IS NOT NULL ORDER BY walk")


def sessions_rejected(project: Project, kinds: Collection[str]) -> set[str]:
    """Return the sessions with an escalation of one of these kinds that a walk rejected."""
    sql = (
        "SELECT session, escalations.kind FROM escalations JOIN walk_items ON escalation = id"
        " WHERE decision = 'reject'"
    )
    return {session for session, kind in database.query(project, sql) if kind in kinds}


def begin_walk(project: Project, since: float) -> None:
    database.insert(project, "walks", since=since, started_at=time.time())


def extend_walk(project: Project, walk: Walk, since: float, items: Iterable[Item]) -> None:
    """Let the walk reach back to `since`, and add these items to its agenda."""
    database.update(project, "walks", {"id": walk.id}, since=since)
    for number, item in enumerate(items, len(walk.items) + 1):
        database.insert(project, "walk_items", **asdict(replace(item, walk=walk.id, number=number)))


def end_open_walk(project: Project) -> None:
    database.query(project, "UPDATE walks SET ended_at = ? WHERE ended_at IS NULL", time.time())
