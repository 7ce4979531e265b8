"""Source-analysis status: whether GitNexus has indexed the code as it is now."""

import json
from pathlib import Path
from typing import Literal

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text
from gemba_tasks.scm.status import Status

Analysis = Literal["current", "stale", "missing", "unavailable"]
_SHORTEST_ID = 7


def analysis_status(worktree: Path, status: Status | None) -> Analysis:
    path = worktree / ".gitnexus" / "meta.json"
    try:
        if not path.exists():
            return "missing"
        indexed = json.loads(read_text(path))["lastCommit"].strip().lower()
    except OSError, Refused, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return "unavailable"
    if not status or not status.head or len(indexed) < _SHORTEST_ID:
        return "unavailable"
    changed = (path for paths in status.changes.values() for path in paths)
    dirty = any(not path.startswith(".gitnexus/") for path in changed)
    return "current" if status.head.startswith(indexed) and not dirty else "stale"
