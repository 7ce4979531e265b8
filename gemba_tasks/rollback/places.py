"""Which worktree is meant."""

from pathlib import Path

from gemba_tasks.core.project import Project
from gemba_tasks.scm.layout import linked_worktrees


def session_worktree(project: Project, reference: str) -> Path:
    from gemba_tasks.ledger.sessions import find_session

    return find_session(project, reference).worktree


def worktree_at(project: Project, folder: Path) -> Path:
    """The root of the project's worktree that holds `folder`."""
    known = {project.root, *linked_worktrees(project)}
    # After `rm -rf .git` only the place of a bead's worktree says what it is.
    beside = Path(f"{project.root}.worktrees")
    above = (folder.resolve(), *folder.resolve().parents)
    return next((each for each in above if each in known or each.parent == beside), project.root)
