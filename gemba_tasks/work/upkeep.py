"""The chores of sessions: keeping their claims alive, and what they leave within bounds."""

import shutil
import time

from gemba_tasks.backends.registry import BACKENDS, backend_named
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project, in_every_project, known_projects
from gemba_tasks.ledger import placements
from gemba_tasks.ledger.events import delete_events, trim_events
from gemba_tasks.ledger.sessions import ended_with_events, live_sessions
from gemba_tasks.sessions.transcript import rotate_transcript
from gemba_tasks.worktrees.check_checkout import stand_in_id, stop_abandoned_check

KEPT_DAYS = 90


def sweep_backends() -> None:
    """Remove the panes and containers that no live session owns."""
    for name in BACKENDS:
        backend_named(name).sweep(
            lambda: [id_ for each in known_projects() for id_ in _maybe_live(each)]
        )
    in_every_project(stop_abandoned_check)


def bound_sizes() -> None:
    """Trim live sessions' transcripts and events, and delete those of sessions long ended."""
    in_every_project(_bound_sizes)


def renew_claims() -> None:
    """Tell the tracker that each bead with a live session, on any host, is still held."""
    in_every_project(_renew_claims)


def _renew_claims(project: Project) -> None:
    for session in live_sessions(project):
        if session.role == "author" and not session.ticket:
            with caller.acting_for(session.caller_environment() or caller.environment()):
                open_store(project).renew_claim(session.bead, session.actor)
    for placement in placements.unsettled(project):
        open_store(project).renew_claim(placement.bead, placement.actor)


def _maybe_live(project: Project) -> list[str]:
    try:
        return [stand_in_id(project), *(session.id for session in live_sessions(project))]
    except GembaError:  # With a damaged or newer ledger, any of its agents may be at work.
        return [folder.name for folder in project.state.glob("sessions/*")]


def _bound_sizes(project: Project) -> None:
    for session in live_sessions(project):
        rotate_transcript(session)
        trim_events(session)
    for session in ended_with_events(project, time.time() - KEPT_DAYS * 86400):
        shutil.rmtree(session.folder, ignore_errors=True)
        delete_events(session)
