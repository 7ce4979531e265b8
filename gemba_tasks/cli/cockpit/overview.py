"""What the cockpit lists: sessions, what waits for the operator, and epics."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.epics.progress import epic_progress
from gemba_tasks.ledger.escalations import Escalation, open_escalations
from gemba_tasks.ledger.sessions import Session, find_session, live_sessions, recently_ended
from gemba_tasks.service.endpoint import is_serving
from gemba_tasks.sessions import views

MAX_ENDED = 200
_A_DAY = 86400


@dataclass(frozen=True)
class Overview:
    sessions: list[Session] = field(default_factory=list)
    """Those with an open escalation, then the live ones, then those of the last day."""
    escalations: list[Escalation] = field(default_factory=list)
    epics: list[dict[str, Any]] = field(default_factory=list)
    serving: bool = True
    fault: str | None = None
    """Why the states may be out of date."""

    @cached_property
    def waiting(self) -> dict[str, list[Escalation]]:
        by_session: dict[str, list[Escalation]] = {each.id: [] for each in self.sessions}
        for escalation in self.escalations:
            by_session[escalation.session].append(escalation)
        return by_session

    def as_json(self) -> dict[str, Any]:
        return {
            "sessions": [views.session_json(each, self.waiting[each.id]) for each in self.sessions],
            "escalations": [each.as_json() for each in self.escalations],
            "epics": self.epics,
            "serving": self.serving,
            "fault": self.fault,
        }


def read_overview(project: Project) -> Overview:
    try:
        live, fault = refreshed_sessions(project), None
    except GembaError as error:  # One backend that is down must not hide every session.
        live, fault = live_sessions(project), error.message
    escalations = open_escalations(project)
    ended = recently_ended(project, time.time() - _A_DAY, MAX_ENDED)
    known = {each.id: each for each in [*live, *ended]}
    asking = {
        id_: known.get(id_) or find_session(project, id_)
        for id_ in dict.fromkeys(each.session for each in escalations)
    }
    sessions = list((asking | known).values())
    return Overview(sessions, escalations, epic_progress(project), is_serving(), fault)
