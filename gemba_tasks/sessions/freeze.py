"""Keeping agents from writing while their files are restored."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import Session, control_lock, live_sessions, reload
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.checkpoints import save_commits


@contextmanager
def freeze_agents(project: Project, worktrees: Collection[Path]) -> Iterator[None]:
    """Freeze the agents in these worktrees, and keep Gemba's own hands off them too."""
    with ExitStack() as stack:
        for session in live_sessions(project):
            if session.worktree in worktrees:
                stack.enter_context(_frozen(session))
        yield


@contextmanager
def working_in(session: Session, *, wait: bool = True) -> Iterator[bool]:
    """Hold the worktree's lock while Gemba itself prepares, commits, checks or merges there."""
    with locked(session.folder / Lock.WORKTREE, wait=wait) as held:
        yield held


def thaw_if_abandoned(session: Session) -> None:
    """Let go of an agent whose holder was killed."""
    if session.frozen:
        with working_in(session, wait=False) as free:
            if free:
                _thaw(session)


@contextmanager
def _frozen(session: Session) -> Iterator[None]:
    with working_in(session, wait=False) as free:
        if not free:
            raise Refused(
                "worktree_busy",
                f"Gemba is preparing or checking the worktree of {session.bead}.",
                f"Try again in a moment, or end the session:  gemba end {session.bead}",
            )
        with control_lock(session) as session:
            if session.process in ("running", "exited"):
                lifecycle.set_frozen(session, True)
                backend_of(session).freeze(session)
            try:
                save_commits(session)
                yield
                save_commits(session)
            finally:
                _thaw(session)


def _thaw(session: Session) -> None:
    session = reload(session)
    if session.frozen:
        if not (session.paused or session.ended_at):
            backend_of(session).thaw(session)
        lifecycle.set_frozen(session, False)
