"""Keeping what sessions leave behind within bounds."""

import shutil
import time

from gemba_tasks.backends.registry import BACKENDS, backend_named
from gemba_tasks.core.project import known_projects
from gemba_tasks.ledger import database
from gemba_tasks.ledger.events import trim_events
from gemba_tasks.ledger.sessions import select, sessions_everywhere
from gemba_tasks.sessions.transcript import rotate_transcript

KEPT_DAYS = 90


def sweep_backends() -> None:
    def live() -> list[str]:
        return [session.id for session in sessions_everywhere("ended_at IS NULL")]

    for name in BACKENDS:
        backend_named(name).sweep(live)


def bound_sizes() -> None:
    """An old session keeps its record, turns and evidence, and loses its transcript and events."""
    for session in sessions_everywhere("ended_at IS NULL"):
        rotate_transcript(session)
        trim_events(session)
    for project in known_projects():
        old = "ended_at < ? AND id IN (SELECT session FROM events) LIMIT 100"
        for session in select(project, old, time.time() - KEPT_DAYS * 86400):
            shutil.rmtree(session.folder, ignore_errors=True)
            database.query(project, "DELETE FROM events WHERE session = ?", session.id)
