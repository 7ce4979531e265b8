"""Starting, resuming and ending a walk."""

import time
from pathlib import Path

from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database
from gemba_tasks.ledger.walks import (
    SETTLED,
    Walk,
    begin_walk,
    end_open_walk,
    extend_walk,
    latest_walk,
    update_item,
)
from gemba_tasks.walks.agenda import agenda
from gemba_tasks.walks.summary import summary

HOURS = 24


def resume_walk(project: Project, hours: float | None = None) -> Walk | None:
    """The open walk, brought up to date, or a new one. None if there is nothing to review."""
    before = _open_walk(project)
    since = time.time() - (hours or HOURS) * 3600
    since = min(since, before.since) if before else since
    current = agenda(project, since)
    with database.transaction(project):
        if not (walk := _open_walk(project)):
            if not current:
                return None
            begin_walk(project, since)
            walk = current_walk(project)
        keys, known = {item.key for item in current}, {item.key for item in walk.items}
        for item in walk.pending:
            if item.key not in keys:
                update_item(project, item, decision=SETTLED, outcome="Dealt with outside the walk.")
        extend_walk(project, walk, since, (item for item in current if item.key not in known))
    return current_walk(project)


def current_walk(project: Project) -> Walk:
    walk = latest_walk(project)
    assert walk
    return walk


def end_walk(project: Project) -> Walk:
    """End the latest walk, if it is open, and write its summary."""
    end_open_walk(project)
    walk = current_walk(project)
    path = summary_path(project, walk)
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, summary(walk).encode())
    return walk


def summary_path(project: Project, walk: Walk) -> Path:
    return project.state / "walks" / f"walk-{walk.id}.md"


def _open_walk(project: Project) -> Walk | None:
    walk = latest_walk(project)
    return walk if walk and not walk.ended_at else None
