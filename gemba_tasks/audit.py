"""Who asked for what, what it resolved to, and how it ended."""

import time
from typing import Any

from gemba_tasks import caller, ledger
from gemba_tasks.clock import iso
from gemba_tasks.project import Project


def record(project: Project, action: str, *, asked: str, outcome: str, resolved: str = "") -> None:
    ledger.insert(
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
    rows = ledger.query(project, "SELECT * FROM audit ORDER BY id DESC")
    return [dict(row) | {"at": iso(row["at"])} for row in rows]
