"""Who asked for what, what it resolved to, and how it ended."""

import time
from typing import Any

from gemba_tasks.core import caller
from gemba_tasks.core.clock import iso
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database


def record(project: Project, action: str, *, asked: str, outcome: str, resolved: str = "") -> None:
    database.insert(
        project,
        "audit",
        at=time.time(),
        who=caller.name(),
        action=action,
        asked=asked,
        resolved=resolved,
        outcome=outcome,
    )


def trail(project: Project) -> list[dict[str, Any]]:
    """Every entry, newest first."""
    rows = database.query(project, "SELECT * FROM audit ORDER BY id DESC")
    return [dict(row) | {"at": iso(row["at"])} for row in rows]
