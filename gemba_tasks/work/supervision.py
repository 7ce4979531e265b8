"""Watching over a live session until its run has a step to take."""

import time
from collections.abc import Callable

from gemba_tasks.agents.providers import refresh
from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import explain
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger import budgets, database, escalations, turns
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.freeze import thaw_if_abandoned
from gemba_tasks.sessions.lifecycle import Action, Facts
from gemba_tasks.sessions.spool_watcher import spool_changes
from gemba_tasks.sessions.transcript import transcript_size

PATROL_SECONDS = 2.0
# Reports and exits wake a session at once, so one that has long been quiet is patrolled less.
QUIET_AFTER_SECONDS, QUIET_PATROL_SECONDS = 20, 6.0

MAX_FAULTS = 5

NUDGES = {
    "author": (
        "Your turn ended, and the bead is not handed in. If the work is complete, commit it and"
        " run `gemba-state bead-done`. If it is not, carry on. If you cannot go on without an"
        " answer, ask with `gemba-ask --kind blocker --text TEXT`."
    ),
    "reviewer": "Your turn ended with no verdict. Give one with `gemba-review`, as your task says.",
    "planner": "Your turn ended with no plan. Hand one in with `gemba-plan`, as your task says.",
}


def next_step(session: Session, settings: Settings) -> tuple[Session, Action]:
    """Return the session as it is now, and its run's next action.

    Actions that only change the ledger are taken here, in the transaction that chose them.
    """
    session = refresh(session)
    thaw_if_abandoned(session)
    while (action := action_for(session, settings)) in _IN_THE_LEDGER:
        with database.transaction(session.project):
            session = reload(session)
            if action_for(session, settings) is action:
                _IN_THE_LEDGER[action](session, settings)
        session = reload(session)
    return session, action


def await_step(
    session: Session, settings: Settings, on_change: Callable[[Session], None]
) -> tuple[Session, Action]:
    """Wait until the run has something to do other than to wait."""
    silence = _Silence(settings.dispatch.stall_minutes * 60)
    woken_at = time.monotonic()
    with spool_changes(session) as changed:
        while True:
            changed.clear()
            session, action = next_step(session, settings)
            # What stopped an agent that is about to be replaced is no question for the operator.
            if not session.outcome and action is not Action.PASS_ON:
                silence.follow(session)
                on_change(session)
            if action is not Action.WAIT:
                return session, action
            if changed.wait(_rest(session, time.monotonic() - woken_at)):
                woken_at = time.monotonic()


def action_for(session: Session, settings: Settings) -> Action:
    """Gather the facts, and ask the lifecycle. It changes nothing."""
    waiting = escalations.open_escalations(session.project, session)
    is_author = session.role == "author"
    facts = Facts(
        now=time.time(),
        has_worktree=session.worktree.is_dir(),
        turn_open=turns.turn_is_open(session),
        turn_unsaved=is_author and bool(turns.awaiting_checkpoint(session)),
        blocked=any(each.blocking for each in waiting),
        faulted=any(each.kind == escalations.RUN_FAILED for each in waiting),
        has_question=any(each.kind == "question" for each in waiting),
        over_cap=bool(_spent(session, settings, starting=False)),
        at_cap=bool(
            (session.follow_up or session.leaving) and _spent(session, settings, starting=True)
        ),
        nudges_allowed=settings.dispatch.nudges if is_author else 1,
    )
    return lifecycle.next_action(session, facts)


def hand_in(session: Session, settings: Settings) -> Session | None:
    """Begin the check of the session's work. None if that is no longer what comes next."""
    with database.transaction(session.project):
        session = reload(session)
        return lifecycle.hand_in(session) if action_for(session, settings) is Action.CHECK else None


def note_fault(session: Session, error: Exception, *, transient: bool) -> None:
    """Count an unexpected error in the session's run, and ask the operator unless it may pass."""
    if not session.ended_at and (
        lifecycle.count_fault(session).faults >= MAX_FAULTS or not transient
    ):
        prompt = f"Gemba's run for this bead broke off: {explain(error).message}\nThe work is kept."
        escalations.escalate(session, escalations.RUN_FAILED, prompt)


def unfinished_turn(session: Session) -> str:
    """Word the question about a turn that ended without `bead-done`."""
    reply = next((turn.reply for turn in reversed(turns.list_turns(session))), "")
    return f"The turn ended with the bead unfinished. The agent said:\n{reply}"


def _spent(session: Session, settings: Settings, *, starting: bool) -> budgets.Meter | None:
    return budgets.spent(session.project, session.bead, session.epic, settings, starting=starting)


def _rest(session: Session, quiet_for: float) -> float:
    if session.phase == "initializing":
        return 0.5
    return PATROL_SECONDS if quiet_for < QUIET_AFTER_SECONDS else QUIET_PATROL_SECONDS


def _fail(session: Session, settings: Settings) -> None:
    gone = f"its worktree, {session.worktree}, was deleted. Its branch and checkpoints remain"
    lifecycle.set_outcome(session, "failed", session.detail if session.worktree.is_dir() else gone)


def _stop_at_cap(session: Session, settings: Settings) -> None:
    meter = _spent(session, settings, starting=False) or _spent(session, settings, starting=True)
    assert meter
    lifecycle.set_outcome(session, "failed", f"stopped at its budget: {meter}")
    prompt = f"The agent was stopped: {meter} ({meter.setting}). Its work is in a checkpoint."
    escalations.escalate(session, "budget_exceeded", prompt, urgency="advisory")


def _ask(session: Session, settings: Settings) -> None:
    escalations.escalate(lifecycle.hold_work(session), "turn_unfinished", unfinished_turn(session))


_IN_THE_LEDGER: dict[Action, Callable[[Session, Settings], object]] = {
    Action.FAIL: _fail,
    Action.STOP_AT_CAP: _stop_at_cap,
    Action.ASK: _ask,
    Action.NUDGE: lambda session, _: lifecycle.nudge(session, NUDGES[session.role]),
    Action.WAKE: lambda session, _: lifecycle.wake_up(
        session, "The limit should have lifted. Go on."
    ),
}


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
            lifecycle.enter_phase(session, "working", "backend")
        elif flagged:
            self._signs = signs[0]
        elif signs != self._signs or session.state not in ("working", "initializing"):
            self._signs, self._since = signs, time.monotonic()
        elif time.monotonic() - self._since > self._limit:
            detail = f"no output and no event for {duration(self._limit)}"
            lifecycle.enter_phase(session, "stalled", "backend", detail)
            prompt = f"{session.agent} has shown {detail}. See:  gemba peek {session.id}"
            escalations.escalate(session, "session_stalled_turn", prompt, urgency="advisory")
            self._signs = signs[0]
