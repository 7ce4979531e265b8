"""What an operator does to a live session. None of it needs the service."""

import time

from gemba_tasks.agents.providers import provider_of, refresh
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.text import printable
from gemba_tasks.ledger import database, escalations, turns
from gemba_tasks.ledger.sessions import Session, control_lock, reload
from gemba_tasks.sessions import events, lifecycle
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
    """End the running turn, if there is one."""
    with control_lock(session) as session:
        session = refresh(session)
        require(session, "interrupt")
        if turns.turn_is_open(session):
            provider_of(session).interrupt(session)
        return refresh(session)


def pause(session: Session) -> Session:
    with control_lock(session) as session:
        require(refresh(session), "pause")
        session = lifecycle.set_paused(session, True)
        backend_of(session).freeze(session)
        return session


def resume(session: Session) -> Session:
    with control_lock(session) as session:
        if not session.paused:
            raise Refused(
                "not_paused", f"{session.bead} is not paused.", f"See:  gemba show {session.bead}"
            )
        backend_of(session).thaw(session)
        return lifecycle.set_paused(session, False)


def recycle(session: Session) -> Session:
    """Replace the agent with a fresh one, which finds the worktree as it is."""
    with control_lock(session) as session:
        if session.outcome or session.accepted or not session.launches:
            raise Refused(
                "unavailable",
                f"cannot recycle {session.bead}: it is {session.state}.",
                f"See:  gemba show {session.bead}",
            )
        return _start_afresh(session)


def deliver_follow_up(session: Session) -> None:
    with control_lock(session) as session:
        session = refresh(session)
        if not lifecycle.can_take_follow_up(session, turns.turn_is_open(session)):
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
    """Send `text` as a turn, after any follow-up, so that the agent hears all in order."""
    require(session, "send_turn")
    text = "\n\n".join(filter(None, (_as_typed(session.follow_up), text)))
    observed = session.traits.observes_turns
    if not observed:
        turns.end_turn(session, "", "finished", time.time(), {})
    # Before the agent moves, so that the last turn's checkpoint holds none of this one.
    checkpoint_turn(session)
    if not observed:
        record(session, events.TurnStarted("backend", text))
    delivery = provider_of(session).send(session, text)
    with database.transaction(session.project):
        rest = reload(session).follow_up.removeprefix(session.follow_up)
        lifecycle.set_follow_up(session, rest)
    return delivery


def _as_typed(text: str) -> str:
    return printable(text.replace("\r\n", "\n").replace("\r", "\n")).removeprefix("\ufeff")


def _start_afresh(session: Session) -> Session:
    """Replace the agent. The new one gets the turns that the note `queued` lists."""
    session = stop_agent(session, provider_of(session))
    with database.transaction(session.project):
        session = reload(session)
        waiting = "\n\n".join([*session.notes.pop("queued", ()), session.follow_up]).strip()
        note = waiting or "Look at what is there, and carry on from it."
        session = lifecycle.set_notes(lifecycle.set_follow_up(session, note), session.notes)
    checkpoint_turn(session)
    return start_agent(session, provider_of(session))
