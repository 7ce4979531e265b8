"""What an operator does to a whole epic. None of it needs the service."""

from contextlib import suppress

from gemba_tasks.agents import controls
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.epics import EpicRecord
from gemba_tasks.ledger.sessions import Session, Stage, live_sessions
from gemba_tasks.sessions.lifecycle import set_outcome
from gemba_tasks.work.ending import finalize


def pause_epic(project: Project, epic: EpicRecord) -> None:
    """Start no more of the epic's beads, and freeze its agents."""
    _require_running(epic, "pause")
    epics.set_paused(project, epic.id, True)
    pause_agents(project, epic.id, set())


def pause_agents(project: Project, epic_id: str, spared: set[tuple[str, int]]) -> None:
    """Freeze each launch of an agent once, so that one that the operator resumes goes on."""
    for session in _sessions(project, epic_id):
        launch = (session.id, session.launches)
        # Work that is being checked is left to land.
        if session.stage is Stage.WORKING and session.process == "running" and launch not in spared:
            spared.add(launch)
            with suppress(Refused):  # It has exited since.
                controls.pause(session)


def resume_epic(project: Project, epic: EpicRecord) -> None:
    _require_running(epic, "resume")
    if not epic.paused:
        raise Refused("not_paused", f"{epic.id} is not paused.", f"See:  gemba show {epic.id}")
    with epics.start_lock(project, epic.id):
        epics.set_paused(project, epic.id, False)
    for session in _sessions(project, epic.id):
        with suppress(Refused):  # It is not paused.
            controls.resume(session)


def end_epic(project: Project, epic: EpicRecord, reason: str) -> None:
    """Start no more of the epic's beads, and end its sessions. Its run then ends as Cancelled."""
    if not _sessions(project, epic.id):
        _require_running(epic, "end")
    with epics.start_lock(project, epic.id):
        epics.cancel(project, epic.id)
    for session in [set_outcome(each, "canceled", reason) for each in _sessions(project, epic.id)]:
        finalize(session)


def _sessions(project: Project, epic_id: str) -> list[Session]:
    return [each for each in live_sessions(project) if each.epic == epic_id]


def _require_running(epic: EpicRecord, verb: str) -> None:
    if epic.ended_at or epic.canceled:
        message = f"cannot {verb} {epic.id}: it has already ended."
        raise Refused("unavailable", message, f"See how:  gemba show {epic.id}")
