"""How far each epic has come, for `status`, `show` and the cockpit."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.plan import Plan
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.epic_status import STATES, EpicStatus, epic_status_of
from gemba_tasks.ledger.epics import EpicRecord
from gemba_tasks.ledger.sessions import live_beads, waiting_beads
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.scm.branches import epic_branch

SHOWN_SECONDS = 86400


def epic_progress(
    project: Project, since: float | None = None, until: float = math.inf
) -> list[dict[str, Any]]:
    """Return the progress of each epic that ran in the span, by default a day, newest first."""
    recent = epics.recent_epics(project, since or time.time() - SHOWN_SECONDS)
    graph = cache(lambda: trusted_graph(project))
    return [
        progress_of(project, epic, status)
        for epic in recent
        if epic.started_at <= until and (status := current_status(project, epic, graph))
    ]


def current_status(
    project: Project, epic: EpicRecord, graph: Callable[[], Graph]
) -> EpicStatus | None:
    """Return where the epic's beads stand. Its run keeps that; after it, the beads are read."""
    if epic.ended_at or epic.canceled:
        with suppress(GembaError):  # The beads cannot be read, or the epic is no longer one.
            return status_from_beads(project, epic.id, graph()).stopped()
    return epic.status


def status_from_beads(project: Project, epic_id: str, graph: Graph) -> EpicStatus:
    plan = Plan(graph, epic_id)
    failures = epics.failures(project, epic_id) if any(it.is_active for it in plan.leaves) else {}
    return epic_status_of(
        plan, live_beads(project), failures, epics.canceled_beads(project, epic_id)
    )


def progress_of(project: Project, epic: EpicRecord, status: EpicStatus) -> dict[str, Any]:
    waiting = len(waiting_beads(project).intersection(status.running))
    return {
        "id": epic.id,
        "title": epic.title,
        "branch": epic_branch(epic.id),
        "flow_run_id": epic.flow_run_id,
        "flow_run_url": epic.flow_run_url,
        "state": _state(epic, status),
        "ended": epic.ended_at is not None,
        **{name: len(getattr(status, name)) for name in STATES},
        "running": len(status.running) - waiting,
        "waiting": waiting,
        "total": status.total,
        "summary": status.summary(waiting),
        "failures": {bead: status.reasons.get(bead, "") for bead in status.failed},
        "cause": (epic.status or status).reasons.get(epic.id),
    }


def progress_line(progress: dict[str, Any]) -> str:
    title = one_line(progress["title"], 40)
    return f"Epic {progress['id']} ({title}) is {standing(progress)}."


def standing(progress: dict[str, Any]) -> str:
    flagged = f", {len(progress['flags'])} flagged" if progress.get("flags") else ""
    return f"{progress['state']}: {progress['summary']}{flagged}"


def _state(epic: EpicRecord, status: EpicStatus) -> str:
    if status.closed and len(status.done) == status.total:
        return "done"
    if epic.canceled:
        return "canceled"
    if epic.ended_at:
        return "stopped"
    return "paused" if epic.paused else "running"
