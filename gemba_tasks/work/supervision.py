"""Watching over a live session until there is something to judge or to deliver."""

import time
from collections.abc import Callable

from gemba_tasks.agents import controls
from gemba_tasks.agents.providers import refresh
from gemba_tasks.core.clock import duration
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger import budgets, database, escalations, turns
from gemba_tasks.ledger.sessions import Session, update
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.freeze import thaw_if_abandoned
from gemba_tasks.sessions.spool_watcher import spool_changes
from gemba_tasks.sessions.transcript import transcript_size
from gemba_tasks.work.ending import set_outcome

PATROL_SECONDS = 2.0
# Reports and exits wake a session at once, so one that has long been quiet is patrolled less.
QUIET_AFTER_SECONDS, QUIET_PATROL_SECONDS = 20, 6.0


def await_news(
    session: Session, settings: Settings, on_change: Callable[[Session], None]
) -> Session:
    """Return the session once its outcome is decided or its run has something to do."""
    silence = _Silence(settings.dispatch.stall_minutes * 60)
    woken_at = time.monotonic()
    with spool_changes(session) as changed:
        while True:
            changed.clear()
            session = _patrol(refresh(session), settings)
            if session.outcome:
                return session
            silence.follow(session)
            on_change(session)
            if needs_run(session):
                return session
            if changed.wait(_rest(session, time.monotonic() - woken_at)):
                woken_at = time.monotonic()


def _rest(session: Session, quiet_for: float) -> float:
    if session.phase == "initializing":
        return 0.5
    return PATROL_SECONDS if quiet_for < QUIET_AFTER_SECONDS else QUIET_PATROL_SECONDS


def needs_run(session: Session) -> bool:
    if session.paused:
        return False
    unjudged = session.signals > session.reviewed and not _is_mid_turn(session)
    return (
        unjudged or session.process in ("none", "stopping") or controls.can_take_follow_up(session)
    )


def _is_mid_turn(session: Session) -> bool:
    """An agent says `bead-done` before its turn ends, and there is nothing to judge until then."""
    running = session.process == "running" and turns.turn_is_open(session)
    return running and not turns.awaiting_checkpoint(session)


def stop_at_cap(session: Session, settings: Settings, *, starting: bool) -> Session:
    meter = budgets.spent(session.project, session.bead, session.epic, settings, starting=starting)
    if meter is None:
        return session
    with database.transaction(session.project):
        session = set_outcome(session, "failed", f"stopped at its budget: {meter}")
        prompt = f"The agent was stopped: {meter} ({meter.setting}). Its work is in a checkpoint."
        escalations.escalate(session, "budget_exceeded", prompt, urgency="advisory")
    return session


def _patrol(session: Session, settings: Settings) -> Session:
    if session.outcome:
        return session
    if not session.worktree.is_dir():
        reason = f"its worktree, {session.worktree}, was deleted. Its branch and checkpoints remain"
        return set_outcome(session, "failed", reason)
    thaw_if_abandoned(session)
    if session.wake_at and time.time() >= session.wake_at:
        session = lifecycle.leave_follow_up(session, "The limit should have lifted. Go on.")
        session = update(session, wake_at=None)
    # Work that is handed in costs nothing more, so it is judged even at a cap.
    handed_in = (session.done or session.process == "exited") and not turns.turn_is_open(session)
    return session if handed_in else stop_at_cap(session, settings, starting=False)


class _Silence:
    """Flags a working session with no output and no event. It is never taken for finished."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._signs: object = None
        self._since = 0.0

    def follow(self, session: Session) -> None:
        signs = (transcript_size(session), session.active_since, session.activity)
        flagged = session.phase == "stalled" and session.state_source == "backend"
        if flagged and self._signs and signs[0] != self._signs:
            escalations.close_kinds(session, ["session_stalled_turn"], "it showed signs of life")
            update(session, phase="working", detail="")
        elif flagged:
            self._signs = signs[0]
        elif signs != self._signs or session.state not in ("working", "initializing"):
            self._signs, self._since = signs, time.monotonic()
        elif time.monotonic() - self._since > self._limit:
            detail = f"no output and no event for {duration(self._limit)}"
            update(session, phase="stalled", state_source="backend", detail=detail)
            prompt = f"{session.agent} has shown {detail}. See:  gemba peek {session.id}"
            escalations.escalate(session, "session_stalled_turn", prompt, urgency="advisory")
            self._signs = signs[0]
