"""Which checkouts and branches readiness and publish are about."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import Session, find_session, latest_on_branch
from gemba_tasks.scm.branches import bead_branch, branch_tip, default_branch, epic_branch
from gemba_tasks.scm.layout import linked_worktrees
from gemba_tasks.scm.status import branch_in


@dataclass(frozen=True)
class Subject:
    """The main checkout, or a bead's branch. That has no worktree once it is cleaned away."""

    worktree: Path | None
    base: str | None
    branch: str | None = None
    bead: str | None = None
    session: str | None = None


def subjects_of(project: Project, reference: str | None) -> list[Subject]:
    """That session or bead. With neither, the main checkout and each of Gemba's worktrees."""
    if reference is not None:
        return [subject_named(project, reference)]
    base = _default_base(project)
    found = [Subject(project.root, base)]
    for worktree, git_folder in linked_worktrees(project).items():
        branch = branch_in(git_folder) or ""
        if session := latest_on_branch(project, branch, worktree):
            found.append(_of_session(session, worktree))
        elif branch.startswith(("bead/", "epic/")):
            found.append(Subject(worktree, base, branch, branch.partition("/")[2]))
    return found


def subject_named(project: Project, reference: str) -> Subject:
    checked_out = {branch_in(folder): path for path, folder in linked_worktrees(project).items()}
    try:
        session = find_session(project, reference)
    except Refused:
        bead = open_store(project).load().get(reference)
    else:
        live = session.worktree if session.ended_at is None else None
        return _of_session(session, live or checked_out.get(session.branch))
    branch = (epic_branch if bead.is_container else bead_branch)(bead.id)
    if not branch_tip(project, branch):
        raise no_branch(branch, bead.id)
    return Subject(checked_out.get(branch), _default_base(project), branch, bead.id)


def no_branch(branch: str, bead_id: str) -> Refused:
    fix = f"Give it to an agent:  gemba dispatch {bead_id}"
    return Refused("no_branch", f"there is no branch {branch}.", fix)


def _of_session(session: Session, worktree: Path | None) -> Subject:
    return Subject(worktree, session.base, session.branch, session.bead, session.id)


def _default_base(project: Project) -> str | None:
    with suppress(Refused):
        return default_branch(project)
    return None
