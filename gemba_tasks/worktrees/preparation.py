"""Finding or making a bead's worktree, and never silently reusing a dirty or stale one."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.core.text import count
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.ledger.worktrees import forget_setup
from gemba_tasks.scm import worktrees
from gemba_tasks.scm.branches import bead_branch, branch_tip
from gemba_tasks.scm.git import is_ancestor, merge_base, try_git
from gemba_tasks.scm.layout import linked_worktrees
from gemba_tasks.worktrees import workspace
from gemba_tasks.worktrees.ahead import is_made_ahead, take_ahead
from gemba_tasks.worktrees.checkout import fill_checkout
from gemba_tasks.worktrees.spares import take_spare


@dataclass(frozen=True)
class WorktreePlan:
    worktree: Path
    branch: str
    base_commit: str


def plan_placement(
    project: Project, bead_id: str, start: str, settings: Settings, *, reuse: bool
) -> WorktreePlan:
    """Decide where the bead will be worked on, changing nothing."""
    branch = bead_branch(bead_id)
    path = _path_for(project, bead_id, branch, settings)
    tip = branch_tip(project, branch)
    if tip is None:
        if branch_tip(project, "bead"):
            raise Refused(
                "branch_in_the_way",
                f"git cannot have both a branch named bead and {branch}.",
                "Rename it:  git branch -m bead OTHER-NAME",
            )
        return WorktreePlan(path, branch, start)
    go_on = f"Carry on from it:  gemba dispatch {shlex.quote(bead_id)} --reuse"
    dirty = workspace.uncommitted_in(project, path) if _is_filled(project, path) else []
    if dirty and not reuse:
        raise Refused(
            "dirty_worktree",
            f"{path} is dirty: {count(len(dirty), 'uncommitted file')}, such as {dirty[0]}.",
            f"{go_on}\nOr commit or discard the changes there first.",
        )
    if is_ancestor(project.root, start, tip):
        return WorktreePlan(path, branch, start)
    if is_ancestor(project.root, tip, start):
        return WorktreePlan(path, branch, tip if dirty else start)
    shared = merge_base(project.root, start, tip)
    if not reuse or not shared:
        raise Refused(
            "stale_worktree",
            f"{branch} is stale: it has commits of its own, and its base has moved on since.",
            f"{go_on}\nOr put it aside:  gemba clean && git branch -m {branch} old/{branch}",
        )
    return WorktreePlan(path, branch, shared)


def make_worktree(session: Session) -> None:
    project, path = session.project, session.worktree
    earlier = branch_tip(project, session.branch)
    take_ahead(session)
    if not (path / ".git").exists():
        forget_setup(project, path)
        if not take_spare(session):
            worktrees.add_worktree(project, path, session.branch, session.base_commit)
    if earlier:
        progress.report(f"Carrying on from the existing branch {session.branch}, in {path}.")
    with progress.if_slow(f"Checking out the files of {path}..."):
        fill_checkout(project, path, session)
    backend_of(session).prepare(session)
    if earlier and not is_ancestor(project.root, session.base_commit, earlier):
        progress.report(f"It was stale, with no work of its own; moving it up to {session.base}.")
        workspace.worktree_git(session, "merge", "--quiet", "--ff-only", session.base_commit)
        backend_of(session).sync_branch(session)
        fill_checkout(project, path, session)


def _path_for(project: Project, bead_id: str, branch: str, settings: Settings) -> Path:
    main, *linked = worktrees.all_checkouts(project)
    if main.branch == branch:
        raise Refused(
            "branch_checked_out",
            f"{branch} is checked out in {project.root}, where no agent may work.",
            "Switch that checkout to another branch.",
        )
    for worktree in linked:
        if worktree.branch == branch and (worktree.path / ".git").exists():
            return worktree.path
    path = worktrees.worktree_path(project, settings.worktrees.root, bead_id)
    gone = (each.path for each in linked if each.branch == branch)
    path = next(gone, path)
    is_taken = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_taken and not is_made_ahead(project, bead_id, path):
        known = any(worktree.path == path for worktree in linked)
        switch = f"Put it back on its branch:  git -C {shlex.quote(str(path))} switch {branch}"
        raise Refused(
            "stale_worktree",
            f"{path} is stale: it exists, and is not a worktree on {branch}.",
            switch if known else "Move that folder away; Gemba has left it as it is.",
        )
    if path.is_relative_to(project.root) and not try_git(project.root, "check-ignore", f"{path}/"):
        raise Refused(
            "worktrees_not_ignored",
            f"worktrees.root puts {path} inside the repository, where git does not ignore it.",
            "Add that folder to .gitignore, or choose one outside.",
        )
    return path


def _is_filled(project: Project, path: Path) -> bool:
    """Whether the checkout is whole. Git writes the index last, so one cut short has none."""
    own_folder = linked_worktrees(project).get(path)
    return bool(own_folder and (own_folder / "index").exists() and (path / ".git").exists())
