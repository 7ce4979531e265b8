"""The changes that have been asked of beads, by `revise`, a walk, a merge or a pull request."""

import time
from dataclasses import asdict, dataclass, field

from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import database

# Work that was accepted since, here or on another host, had the text.
_DONE = """
EXISTS (SELECT 1 FROM sessions WHERE bead = revisions.bead AND role = 'author' AND accepted
        AND coalesce(ended_at > revisions.at, 1))
OR EXISTS (SELECT 1 FROM landings WHERE bead = revisions.bead AND at > revisions.at)
"""


@dataclass(frozen=True, repr=False)
class Revision:
    key: str
    bead: str
    """The bead whose agent makes the change."""
    epic: str | None
    """The epic on whose branch the change lands."""
    text: str
    """Empty if the bead was made for this change, and has it as its description."""
    to_merge: str | None = None
    """A commit that the work must come to contain."""
    start: str | None = None
    """The verified commit of the work when the change was asked for."""
    at: float = field(default_factory=lambda: time.time())
    flow_run_id: str | None = None
    """The run that sees it through, once there is one."""
    done: bool = False


def record(project: Project, revision: Revision) -> None:
    """Keep the revision. A bead that had failed in its epic's run may now be started again."""
    row = {name: value for name, value in asdict(revision).items() if name != "done"}
    sql = f"REPLACE INTO revisions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    database.query(project, sql, *row.values())
    sql = "DELETE FROM epic_children WHERE bead = ? AND failure NOTNULL"
    database.query(project, sql, revision.bead)


def set_run(project: Project, key: str, flow_run_id: str) -> None:
    database.update(project, "revisions", {"key": key}, flow_run_id=flow_run_id)


def find(project: Project, key: str) -> Revision | None:
    return next(iter(_select(project, "key = ?", key)), None)


def still_open(project: Project, bead_id: str) -> list[Revision]:
    return [each for each in _select(project, "bead = ?", bead_id) if not each.done]


def notes_for(project: Project, *bead_ids: str) -> list[str]:
    """Return what was asked of these beads, oldest first, for a prompt."""
    return [
        f"Dealt with already: {one_line(each.text, 2000)}" if each.done else each.text
        for bead_id in bead_ids
        for each in _select(project, "bead = ? AND text != ''", bead_id)
    ]


def commits_to_merge(project: Project, bead_id: str, *, done: bool = False) -> list[str]:
    """Return the commits that the bead has yet to merge, and with `done` those that it has too."""
    asked = _select(project, "bead = ? AND to_merge NOTNULL", bead_id)
    return [str(each.to_merge) for each in asked if done or not each.done]


def _select(project: Project, where: str, *values: object) -> list[Revision]:
    sql = f"SELECT *, ({_DONE}) AS done FROM revisions WHERE {where} ORDER BY rowid"
    return [database.build(Revision, row) for row in database.query(project, sql, *values)]
