"""Taking turns back from a conversation, and giving them back."""

import json

from gemba_tasks.agents import controls
from gemba_tasks.agents.providers import provider_of, refresh
from gemba_tasks.core.capability import Capability
from gemba_tasks.ledger import escalations, turns
from gemba_tasks.ledger.sessions import Session, control_lock
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.capabilities import capability


def can_rewind(session: Session) -> Capability:
    return capability(refresh(session), "rollback_conversation")


def how_to_quiet(session: Session) -> str:
    """The command that quiets an agent: interrupt if it can, as a paused one cannot forget."""
    verb = "interrupt" if capability(session, "interrupt").available else "pause"
    return f"gemba {verb} {session.bead}"


def position(session: Session) -> str:
    """A mark of where the conversation stands, for `return_to`."""
    session = refresh(session)
    return json.dumps({"turns": [t.id for t in turns.list_turns(session)], "notes": session.notes})


def rewind(session: Session, keep_turns: int) -> None:
    """Drop all later turns: from the agent's memory too, where it can forget."""
    with control_lock(session) as session:
        kept = [turn.id for turn in turns.list_turns(session)[:keep_turns]]
        if can_rewind(session).available:
            session = controls.interrupt(session)
            provider_of(session).rewind(session, keep_turns)
        _settle_at(session, kept)


def return_to(session: Session, mark: str) -> None:
    then = json.loads(mark)
    with control_lock(session) as session:
        if can_rewind(session).available:
            session = controls.interrupt(session)
            provider_of(session).return_to(session, then["notes"])
        _settle_at(session, then["turns"])


def _settle_at(session: Session, turn_ids: list[int]) -> None:
    session = refresh(session)
    if not session.traits.observes_turns and turns.turn_is_open(session):
        # The agent is still at work, and its turn is how Gemba knows.
        turn_ids = [*turn_ids, turns.list_turns(session)[-1].id]
    turns.keep_only(session, turn_ids)
    if not session.outcome and session.process == "running":
        escalations.close_kinds(session, escalations.ABOUT_THE_LAST_TURN, "the turn was taken back")
        lifecycle.take_back_turns(session)
