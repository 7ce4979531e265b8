"""What an operator does to a live session. None of it needs the service."""

import time

from gemba_tasks.agents.providers import provider_of, refresh
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.text import printable
from gemba_tasks.ledger import database, escalations, turns
from gemba_tasks.ledger.events import Event
from gemba_tasks.ledger.sessions import Session, control_lock, reload, update
from gemba_tasks.sessions.agent_process import start_agent, stop_agent
from gemba_tasks.sessions.capabilities import require
from gemba_tasks.sessions.checkpoints import checkpoint_turn
from gemba_tasks.sessions.provider import Delivery
from gemba_tasks.sessions.reducer import record

MAX_TURN_BYTES = 1024 * 1024


def send(session: Session, text: str) -> Delivery:
    text = _as_typed(text)
    if not text.strip():
        raise UsageError("empty_turn", "there is no text to send.", "Give TEXT, or - for stdin.")
    if len(text.encode()) > MAX_TURN_BYTES:
        raise Refused(
            "turn_too_long", "a turn is at most 1 MiB.", "Put it in a file, and name that."
        )
    with control_lock(session) as session:
        return _deliver(refresh(session), text)


def interrupt(session: Session) -> Session:
    """Does nothing to an agent that is between turns."""
    with control_lock(session) as session:
        session = refresh(session)
        require(session, "interrupt")
        if turns.turn_is_open(session):
            provider_of(session).interrupt(session)
        return refresh(session)


def pause(session: Session) -> Session:
    with control_lock(session) as session:
        require(refresh(session), "pause")
        session = update(session, paused=True)
        backend_of(session).freeze(session)
        return session


def resume(session: Session) -> Session:
    with control_lock(session) as session:
        if not session.paused:
            raise Refused(
                "not_paused", f"{session.bead} is not paused.", f"See:  gemba show {session.bead}"
            )
        backend_of(session).thaw(session)
        return update(session, paused=False)


def recycle(session: Session) -> Session:
    """Replace the agent with a fresh one, which finds the worktree as it is."""
    with control_lock(session) as session:
        if session.outcome or session.finished or not session.launches:
            raise Refused(
                "unavailable",
                f"cannot recycle {session.bead}: it is {session.state}.",
                f"See:  gemba show {session.bead}",
            )
        return _start_afresh(session)


def can_take_follow_up(session: Session) -> bool:
    """One that takes no turns is started again, so it must have come to a stop first."""
    if not session.follow_up or session.paused or session.outcome:
        return False
    takes_turns = "send_turn" not in session.traits.lacks
    if session.process != "running" or (takes_turns and not session.traits.observes_turns):
        return True
    starting = session.traits.observes_turns and session.phase == "initializing"
    # A provider notes `input_covered` while something in the pane keeps it from typing.
    return not (starting or session.notes.get("input_covered") or turns.turn_is_open(session))


def deliver_follow_up(session: Session) -> None:
    with control_lock(session) as session:
        session = refresh(session)
        if not can_take_follow_up(session):
            return
        if session.process != "running" or "send_turn" in session.traits.lacks:
            _start_afresh(session)
            return
        before = turns.count_turns(session)
        if _deliver(session) == "unconfirmed":
            with database.transaction(session.project):
                if turns.count_turns(session) == before:
                    prompt = f"Gemba sent this, and no turn began:\n\n{session.follow_up}"
                    escalations.escalate(session, "provider_error", prompt)


def _deliver(session: Session, text: str = "") -> Delivery:
    """Any follow-up goes first, so that the agent hears everything in order."""
    require(session, "send_turn")
    text = "\n\n".join(filter(None, (_as_typed(session.follow_up), text)))
    observed = session.traits.observes_turns
    if not observed:
        turns.end_turn(session, "", "finished", time.time(), {})
    # Before the agent moves, so that the last turn's checkpoint holds none of this one.
    checkpoint_turn(session)
    if not observed:
        record(session, Event("turn_started", "backend", {"prompt": text}))
    delivery = provider_of(session).send(session, text)
    with database.transaction(session.project):
        rest = reload(session).follow_up.removeprefix(session.follow_up)
        update(session, follow_up=rest.strip())
    return delivery


def _as_typed(text: str) -> str:
    return printable(text.replace("\r\n", "\n").replace("\r", "\n")).removeprefix("\ufeff")


def _start_afresh(session: Session) -> Session:
    """Turns that the old agent had queued, as the note `queued` lists, go to the new one."""
    session = stop_agent(session, provider_of(session))
    with database.transaction(session.project):
        session = reload(session)
        waiting = "\n\n".join([*session.notes.pop("queued", ()), session.follow_up]).strip()
        note = waiting or "Look at what is there, and carry on from it."
        session = update(session, follow_up=note, notes=session.notes)
    checkpoint_turn(session)
    return start_agent(session, provider_of(session))
