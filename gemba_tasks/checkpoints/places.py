"""Which worktree is meant. The CLI asks, so sessions are imported only when they are needed."""

from collections.abc import Collection
from pathlib import Path

from gemba_tasks.checkpoints.repos import common_folder, linked_worktrees
from gemba_tasks.project import Project


def worktree_at(project: Project, folder: Path) -> Path:
    """The root of the project's worktree that holds `folder`."""
    known = {project.root, *linked_worktrees(common_folder(project))}
    # After `rm -rf .git` only the place of a bead's worktree says what it is.
    beside = Path(f"{project.root}.worktrees")
    above = (folder.resolve(), *folder.resolve().parents)
    return next((each for each in above if each in known or each.parent == beside), project.root)


def session_worktree(project: Project, reference: str) -> Path:
    from gemba_tasks.sessions.store import find_session

    return find_session(project, reference).worktree


def sync_branches(project: Project, worktrees: Collection[Path]) -> None:
    """Bring in what agents in containers have committed or staged in these worktrees."""
    from gemba_tasks.sessions.store import live_sessions

    for session in live_sessions(project):
        if session.worktree in worktrees:
            session.backend.sync_branch(session)
