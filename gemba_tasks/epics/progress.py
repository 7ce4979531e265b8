"""The progress of epics, from the ledger alone."""

import time
from typing import Any

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import epics
from gemba_tasks.scm.branches import epic_branch

SHOWN_SECONDS = 86400


def epic_progress(project: Project) -> list[dict[str, Any]]:
    """Counts of beads for each epic that runs, or has ended within a day. Newest first."""
    recent = "coalesce(ended_at > ?, 1) ORDER BY started_at DESC"
    return [
        {
            "id": epic.id,
            "title": epic.title,
            "branch": epic_branch(epic.id),
            "flow_run_url": epic.flow_run_url,
            "ended": epic.ended_at is not None,
            "done": len(standing.done),
            "failed": len(standing.failed),
            "running": len(standing.running),
            "queued": len(standing.queued),
            "blocked": len(standing.blocked),
            "total": standing.total,
        }
        for epic in epics.select(project, recent, time.time() - SHOWN_SECONDS)
        if (standing := epic.standing)
    ]
