"""What the cockpit's keys do. Each blocks, and returns what to tell the operator."""

from typing import Any

from gemba_tasks.agents import controls
from gemba_tasks.cli.turns import DELIVERIES
from gemba_tasks.core import caller
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.rollback.wording import describe_result
from gemba_tasks.service.calls import call_flow
from gemba_tasks.sessions.provider import Decision
from gemba_tasks.work import answers
from gemba_tasks.work.ending import end_session


def send(session: Session, text: str) -> str:
    delivery = controls.send(session, text)
    return f"{delivery.capitalize()}: {DELIVERIES[delivery]}"


def interrupt(session: Session) -> str:
    return _state(controls.interrupt(session))


def pause(session: Session) -> str:
    return _state(controls.resume(session) if session.paused else controls.pause(session))


def respond(session: Session, escalation_id: str, decision: Decision, text: str) -> str:
    result = answers.respond(session.project, escalation_id, decision, text, via="cockpit")
    return f"{session.bead}, {decision}: {result}."


def end(session: Session) -> str:
    return f"{_state(end_session(session, f'ended by {caller.name()}'))} Its worktree is kept."


def plan_rollback(session: Session, target: str) -> dict[str, Any]:
    """Plan a rollback. Up to three digits count turns; git takes no commit id that short."""
    target = target.strip()
    counted = target.isdecimal() and len(target) <= 3
    asked: dict[str, object] = {"turns": int(target)} if counted else {"target": target}
    plan: dict[str, Any] = _rollback(session, asked | {"session": session.id})
    return plan


def restore(session: Session, nonce: str) -> str:
    return describe_result(_rollback(session, {"confirm": nonce}))


def _rollback(session: Session, parameters: dict[str, object]) -> Any:
    return call_flow("rollback", {"project": str(session.project.root), **parameters})


def _state(session: Session) -> str:
    return f"{session.bead} is {session.state}."
