"""The checkpoints that a session takes of its own worktree."""

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.sessions import lifecycle


def save_commits(session: Session) -> None:
    """Bring a container's commits in. If its repository is wrecked, say so and go on."""
    try:
        backend_of(session).sync_branch(session)
    except GembaError as error:
        progress.report(str(error))


def checkpoint_session(session: Session, trigger: str) -> str | None:
    """Checkpoint the worktree and return the id, or None if the worktree is gone."""
    from gemba_tasks.checkpoints.capture import checkpoint_worktree

    if not session.worktree.is_dir():
        return None
    save_commits(session)
    return checkpoint_worktree(
        session.project, session.worktree, trigger=trigger, session_id=session.id
    ).id


def checkpoint_start(session: Session) -> None:
    """Checkpoint the worktree before its agent starts, and the main checkout beside it."""
    from gemba_tasks.checkpoints.capture import checkpoint_main

    if reload(session).start_checkpoint:
        return
    try:
        checkpoint_main(session.project, "before-dispatch")
    except (GembaError, OSError) as error:  # The main checkout's faults are not the bead's.
        progress.report(f"The main checkout has no checkpoint from before this agent: {error}")
    lifecycle.save_start(session, checkpoint_session(session, "dispatch"))


def checkpoint_turn(session: Session) -> None:
    """Checkpoint the turn that has just ended, if nobody has yet."""
    with locked(session.folder / Lock.TURN_CHECKPOINT):
        if turn_id := turns.awaiting_checkpoint(session):
            turns.set_checkpoint(session, turn_id, checkpoint_session(session, "turn"))


def release_checkpoints(session: Session) -> None:
    """Stop watching the worktree. Its checkpoints stay."""
    from gemba_tasks.checkpoints.capture import forget_worktree

    forget_worktree(session.project, session.worktree)
