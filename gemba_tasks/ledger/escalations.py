"""What is waiting for the operator."""

import json
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import printable
from gemba_tasks.ledger import database
from gemba_tasks.ledger.sessions import Session, rederive

EPIC_BUDGET, RUN_FAILED = "epic_budget_exceeded", "run_failed"
CANNOT_START, CANNOT_SIGN = "check_cannot_start", "cannot_sign"
EPIC_MOVED, REVIEW = "epic_moved", "review"
# Every bead would meet these, so nothing of the epic is checked while one is open.
HOLD_THE_EPIC = (CANNOT_START, CANNOT_SIGN)
MAX_OPEN_FOR_A_SESSION = 100
_MAX_PROMPT = 20_000

_TELL = "send the agent your TEXT"
_GIVE_UP = "end the session and give the bead back"
_REPLY = {"approve": "say yes, or TEXT", "deny": "say no, and TEXT", "modify": "answer with TEXT"}
_AGAIN = {
    "approve": "dispatch it again with a new allowance",
    "modify": "the same, adding your TEXT",
    "deny": "leave it",
}
# What each answer does. A provider may give its own. `defer` is always possible.
ANSWERS = {
    "permission_prompt": {
        "approve": "allow it",
        "deny": "refuse it",
        "modify": "refuse, with TEXT",
    },
    "question": _REPLY,
    "blocker": _REPLY,
    "turn_unfinished": {"approve": "take the work as finished", "modify": _TELL, "deny": _GIVE_UP},
    "no_change": {"approve": "close the bead as it is", "modify": _TELL, "deny": _GIVE_UP},
    "bead_done_with_dirty_worktree": {
        "approve": "commit it all",
        "modify": _TELL,
        "deny": "discard those files, and go on with what is committed",
    },
    CANNOT_START: {"approve": "try again", "modify": _TELL, "deny": _GIVE_UP},
    CANNOT_SIGN: {"approve": "try again", "deny": _GIVE_UP},
    EPIC_MOVED: {"approve": "take note of it"},
    REVIEW: {"approve": "go on without the reviewer's approval", "modify": _TELL, "deny": _GIVE_UP},
    "provider_error": {"approve": "tell it to go on", "modify": _TELL, "deny": _GIVE_UP},
    "usage_limit": {"approve": "try again now", "deny": _GIVE_UP},
    "session_stalled_turn": {"approve": "keep waiting", "deny": _GIVE_UP},
    "check_failed": _AGAIN,
    "merge_conflict": _AGAIN,
    "budget_exceeded": _AGAIN,
    RUN_FAILED: {"approve": "try again", "deny": _GIVE_UP},
    "beads_degraded": {"approve": "try Beads again now"},
}
# Gemba's own questions about a turn that is over. A new turn makes them moot.
ABOUT_THE_LAST_TURN = (
    "turn_unfinished",
    "no_change",
    "bead_done_with_dirty_worktree",
    "provider_error",
    "usage_limit",
    "session_stalled_turn",
    CANNOT_START,
    CANNOT_SIGN,
    REVIEW,
)
# These are opened as a session ends, and wait for the morning.
AFTER_THE_END = ("check_failed", "merge_conflict", "budget_exceeded")


@dataclass(frozen=True)
class Escalation:
    id: str
    session: str
    bead: str
    kind: str
    urgency: str
    source: str
    prompt: str
    answers: dict[str, str]
    choices: list[str]
    """The options of a structured question."""
    request: str | None
    """The provider's key for it. With one, the provider delivers the answer."""
    data: dict[str, Any]
    opened_at: float
    deferred: bool
    announced: int
    """1 once Prefect has been told that it opened, 2 once told that it closed."""
    closed_at: float | None
    resolution: str | None

    @property
    def blocking(self) -> bool:
        return self.urgency == "blocking"

    def as_json(self) -> dict[str, Any]:
        answers = self.answers | {"defer": "leave it open, at the end of the list"}
        shown = ("id", "session", "bead", "kind", "urgency", "source", "prompt")
        return {name: getattr(self, name) for name in shown} | {
            "options": self.choices or list(answers),
            "answers": answers,
            "deferred": bool(self.deferred),
            "opened_at": iso(self.opened_at),
        }


def escalate(
    session: Session,
    kind: str,
    prompt: str,
    *,
    source: str = "backend",
    urgency: str = "blocking",
    answers: dict[str, str] | None = None,
    choices: Sequence[str] = (),
    request: str | None = None,
    data: dict[str, Any] | None = None,
) -> None:
    """Open an escalation, unless the same one is open."""
    prompt = printable(prompt)[:_MAX_PROMPT]
    with database.transaction(session.project):
        already = open_escalations(session.project, session)
        same = [each for each in already if (each.kind, each.request) == (kind, request)]
        if len(already) >= MAX_OPEN_FOR_A_SESSION or any(each.prompt == prompt for each in same):
            return
        database.insert(
            session.project,
            "escalations",
            id=f"e-{os.urandom(4).hex()}",
            session=session.id,
            bead=session.bead,
            kind=kind,
            urgency=urgency,
            source=source,
            prompt=prompt,
            answers=json.dumps(ANSWERS.get(kind, _REPLY) if answers is None else answers),
            choices=json.dumps(list(choices)),
            request=request,
            data=json.dumps(data or {}),
            opened_at=time.time(),
        )
        rederive(session)


def _select(project: Project, where: str, *values: object) -> list[Escalation]:
    return [
        database.build(
            Escalation, row, **{key: json.loads(row[key]) for key in ("answers", "choices", "data")}
        )
        for row in database.query(project, f"SELECT * FROM escalations WHERE {where}", *values)
    ]


def open_escalations(project: Project, session: Session | None = None) -> list[Escalation]:
    """List the open ones: blocking first and deferred last; otherwise oldest first."""
    scope, values = ("session = ? AND", [session.id]) if session else ("", [])
    found = _select(project, f"{scope} closed_at IS NULL", *values)
    return sorted(found, key=lambda each: (each.deferred, not each.blocking, each.opened_at))


def blocking_escalation(session: Session) -> Escalation | None:
    return next(
        (each for each in open_escalations(session.project, session) if each.blocking), None
    )


def hold(project: Project, epic_id: str) -> Escalation | None:
    """Return the open escalation that holds the whole epic, if there is one."""
    where = "closed_at IS NULL AND session IN (SELECT claim_id FROM claims WHERE epic = ?)"
    return next((it for it in _select(project, where, epic_id) if it.kind in HOLD_THE_EPIC), None)


def find_escalation(project: Project, escalation_id: str) -> Escalation:
    if found := _select(project, "id = ?", escalation_id.lower()):
        return found[0]
    raise Refused(
        "unknown_escalation",
        f'there is no escalation "{escalation_id}".',
        "List the open ones:  gemba escalations",
    )


def close(session: Session, escalations: Collection[Escalation], resolution: str) -> None:
    if not escalations:
        return
    with database.transaction(session.project):
        for escalation in escalations:
            database.query(
                session.project,
                "UPDATE escalations SET closed_at = ?, resolution = ?"
                " WHERE id = ? AND closed_at IS NULL",
                *(time.time(), resolution, escalation.id),
            )
        rederive(session)


def close_kinds(session: Session, kinds: Collection[str], resolution: str) -> None:
    """Close those of Gemba's own, and the agent's own, that are of these kinds."""
    found = open_escalations(session.project, session)
    close(session, [each for each in found if each.kind in kinds and not each.request], resolution)


def close_requests(session: Session, request: str | None, resolution: str) -> None:
    """Close one of the provider's requests or, given None, all of them."""
    found = [each for each in open_escalations(session.project, session) if each.request]
    close(session, [each for each in found if request in (None, each.request)], resolution)


def defer(project: Project, escalation: Escalation) -> None:
    database.update(project, "escalations", {"id": escalation.id}, deferred=True)


def unannounced(session: Session) -> list[Escalation]:
    """Return those that have opened or closed since Prefect was last told of them."""
    news = "announced = 0 OR (announced = 1 AND closed_at NOTNULL)"
    return _select(session.project, f"session = ? AND ({news})", session.id)


def mark_announced(project: Project, escalation: Escalation) -> None:
    announced = 2 if escalation.closed_at else 1
    database.update(project, "escalations", {"id": escalation.id}, announced=announced)
