"""The end of a session. Its outcome is written first, so anyone can finish what a crash left."""

import time
from contextlib import suppress

from gemba_tasks.agents.providers import provider_of
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import database, escalations, evidence, turns
from gemba_tasks.ledger.sessions import (
    Outcome,
    Session,
    control_lock,
    reload,
    sessions_everywhere,
    update,
)
from gemba_tasks.sessions.agent_process import stop_agent
from gemba_tasks.sessions.checkpoints import (
    checkpoint_session,
    checkpoint_turn,
    release_checkpoints,
)


def set_outcome(session: Session, outcome: Outcome, reason: str) -> Session:
    """Decide how it ends, unless that is decided."""
    with database.transaction(session.project):
        session = reload(session)
        if session.outcome:
            return session
        if session.finished:
            outcome, reason = "completed", ""
        return update(session, outcome=outcome, detail=one_line(reason, 1000))


def end_session(session: Session, reason: str) -> Session:
    """Stop the agent, keep its worktree, and give its bead back unless it was finished."""
    return finalize(set_outcome(session, "canceled", reason))


def end_sessions_of_run(flow_run_id: str) -> None:
    for session in sessions_everywhere("flow_run_id = ?", flow_run_id):
        end_session(session, "its run was cancelled")


def finalize(session: Session) -> Session:
    with control_lock(session) as session:
        if session.ended_at:
            return session
        with caller.acting_for(session.caller_environment() or caller.environment()):
            session = stop_and_checkpoint(session)
            close_or_release_bead(session)
        waiting = escalations.open_escalations(session.project, session)
        kept = (*escalations.AFTER_THE_END, *(["question"] if session.finished else []))
        moot = [each for each in waiting if each.kind not in kept or each.blocking]
        escalations.close(session, moot, "the session ended")
        (session.folder / "environment.json").unlink(missing_ok=True)
        return update(session, ended_at=time.time())


def stop_and_checkpoint(session: Session) -> Session:
    """Leave nothing running, and nothing that is not in a checkpoint."""
    if (session.folder / "put-away").exists():
        return session
    if session.process == "none":
        backend_of(session).stop(session)  # A setup command may be running.
    session = stop_agent(session, provider_of(session))
    if session.launches:
        try:
            unsaved = turns.awaiting_checkpoint(session)
            checkpoint_turn(session)
            if not (unsaved or session.finished) and (last := checkpoint_session(session, "end")):
                evidence.add(
                    session, "custom", f"checkpoint:{last}", f"Checkpoint {last}, at the end"
                )
        except (GembaError, OSError) as error:
            evidence.add(
                session, "custom", "no-checkpoint", f"No last checkpoint: {explain(error).message}"
            )
    backend_of(session).release(session)
    release_checkpoints(session)
    (session.folder / "put-away").touch()
    return session


def close_or_release_bead(session: Session) -> None:
    """Close the bead or give it back, once, with the evidence as a comment."""
    if (session.folder / "settled").exists():
        return
    if session.launches:
        with suppress(GembaError):  # The repository itself may be gone.
            evidence.record_commits(session)
    if not session.ticket:
        _tell_beads(session)
    (session.folder / "settled").touch()


def _tell_beads(session: Session) -> None:
    beads = open_store(session.project)
    try:
        if session.finished:
            beads.close(session.bead, f"Done by {session.agent} on {session.branch}.")
        else:
            beads.release(session.bead, session.actor)
        if session.launches:
            ending = (
                "" if session.finished else f"\nIt {_ENDINGS[session.outcome]}: {session.detail}"
            )
            beads.comment(session.bead, evidence.summary_of(session) + ending)
    except GembaError as error:
        if error.code != "unknown_bead":
            prompt = f"The bead could not be updated: {error}\nGemba keeps trying."
            escalations.escalate(session, "beads_degraded", prompt, urgency="advisory")
            raise


_ENDINGS = {"failed": "failed", "canceled": "was canceled", "completed": "ended", None: "ended"}
