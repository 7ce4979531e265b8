"""Merges into the user's branches. Each is written before anything moves, so it can be finished."""

from dataclasses import asdict, dataclass

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database


@dataclass(frozen=True)
class Merged:
    bead: str
    target: str
    onto: str
    """The target's tip before."""
    head: str
    """The tip of the work."""
    merged: str
    """The commit that passed the check."""
    undo_checkpoint: str
    undo: str
    """The command that takes it back."""
    done: bool = False


def record(project: Project, merge: Merged) -> None:
    database.insert(project, "merges", **asdict(merge))


def mark_done(project: Project, merge: Merged) -> None:
    database.update(project, "merges", {"merged": merge.merged}, done=True)


def latest(project: Project, bead_id: str, target: str) -> Merged | None:
    sql = "SELECT * FROM merges WHERE bead = ? AND target = ? ORDER BY id DESC LIMIT 1"
    rows = database.query(project, sql, bead_id, target)
    return database.build(Merged, rows[0]) if rows else None
