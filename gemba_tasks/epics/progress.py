"""The progress of epics, from the ledger alone."""

import time
from typing import Any

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import epics
from gemba_tasks.scm.branches import epic_branch

SHOWN_SECONDS = 86400


def epic_progress(project: Project) -> list[dict[str, Any]]:
    """Counts of beads for each epic that runs, or has ended within a day. Newest first."""
    return [
        {
            "id": epic.id,
            "title": epic.title,
            "branch": epic_branch(epic.id),
            "flow_run_url": epic.flow_run_url,
            "ended": epic.ended_at is not None,
            "done": len(status.done),
            "failed": len(status.failed),
            "running": len(status.running),
            "queued": len(status.queued),
            "blocked": len(status.blocked),
            "total": status.total,
        }
        for epic in epics.recent_epics(project, time.time() - SHOWN_SECONDS)
        if (status := epic.status)
    ]
