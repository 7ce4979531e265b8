"""The end of a session. Its outcome is written first, so anyone can finish what a crash left."""

import time
from contextlib import suppress

from gemba_tasks.agents.providers import provider_of
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.ledger import escalations, evidence, turns
from gemba_tasks.ledger.sessions import (
    Session,
    Stage,
    control_lock,
    reload,
    reviewers_of,
    sessions_of_run_everywhere,
)
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.agent_process import stop_agent
from gemba_tasks.sessions.checkpoints import (
    checkpoint_session,
    checkpoint_turn,
    release_checkpoints,
)
from gemba_tasks.work.hand_over import record_last_share
from gemba_tasks.work.owners import owner_of
from gemba_tasks.worktrees.check_checkout import remove_detached, stop_abandoned_check
from gemba_tasks.worktrees.cleanup import remove_landed


def end_session(session: Session, reason: str) -> Session:
    """Stop the agent, keep its worktree, and give its bead back unless its work was accepted."""
    return finalize(lifecycle.set_outcome(session, "canceled", reason))


def end_sessions_of_run(flow_run_id: str, reason: str) -> None:
    for session in sessions_of_run_everywhere(flow_run_id):
        end_session(session, reason)


def finalize(session: Session) -> Session:
    """Take a session whose outcome is decided through the rest of its stages."""
    if session.role == "author":
        for reviewer in reviewers_of(session):
            end_session(reviewer, "the session of its author ended")
    with control_lock(session) as session:
        if session.ended_at:
            return session
        with caller.acting_for(session.caller_environment() or caller.environment()):
            session = close_or_release_bead(stop_and_checkpoint(session))
        waiting = escalations.open_escalations(session.project, session)
        unanswered = ["question"] if session.accepted else []
        kept = (*escalations.AFTER_THE_END, escalations.EPIC_MOVED, *unanswered)
        moot = [each for each in waiting if each.kind not in kept or each.blocking]
        escalations.close(session, moot, "the session ended")
        (session.folder / "environment.json").unlink(missing_ok=True)
        session = lifecycle.mark_ended(session, time.time())
    has_landed = session.epic and session.accepted and session.role == "author"
    if has_landed and not turns.awaiting_checkpoint(session):
        remove_landed(session)
    return session


def stop_and_checkpoint(session: Session) -> Session:
    """Leave nothing running, and nothing that is not in a checkpoint."""
    if session.stage is not Stage.ENDING:
        return session
    if session.process == "none":
        backend_of(session).stop(session)  # A setup command may be running.
    session = stop_agent(session, provider_of(session))
    stop_abandoned_check(session.project)
    if session.launches and session.role == "author":
        try:
            unsaved = turns.awaiting_checkpoint(session)
            checkpoint_turn(session)
            if not (unsaved or session.accepted) and (last := checkpoint_session(session, "end")):
                summary = f"Checkpoint {last}, at the end"
                evidence.add(session, "custom", f"checkpoint:{last}", summary)
        except (GembaError, OSError) as error:
            summary = f"No last checkpoint: {explain(error).message}"
            evidence.add(session, "custom", "no-checkpoint", summary)
    backend_of(session).release(session)
    release_checkpoints(session)
    if session.role != "author":
        remove_detached(session.project, session.worktree)
    return lifecycle.mark_stopped(session)


def close_or_release_bead(session: Session) -> Session:
    """Close the bead or give it back, once, with the evidence as a comment."""
    session = reload(session)
    if session.settled or session.role != "author":
        return session
    if session.launches:
        with suppress(GembaError):  # The repository itself may be gone.
            evidence.record_commits(session)
            record_last_share(session)
    owner_of(session).settle()
    return lifecycle.settle(session)
