"""An epic's branch, and the commit from which a bead sees its blockers' code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import first_few
from gemba_tasks.scm.branches import branch_tip, epic_branch, safe_name
from gemba_tasks.scm.git import commit_of, git, is_ancestor, run_git
from gemba_tasks.scm.merges import commit_merge, holds_work_of, try_merge
from gemba_tasks.scm.worktrees import all_checkouts


def with_branch(project: Project, commit: str, branch: str, tip: str, purpose: str) -> str:
    """Return a commit that has the work of both."""
    if is_ancestor(project.root, commit, tip):
        return tip
    if holds_work_of(project.root, commit, tip):
        return commit
    merge = try_merge(project.root, commit, tip)
    if merge.conflicts is not None:
        raise Refused(
            "blockers_conflict",
            f"{branch} cannot be merged into {purpose}: conflict in {listed(merge.conflicts)}.",
            f"Merge it yourself into the branch that the work starts from:  git merge {branch}\n"
            f"Or, if that work is not wanted, rename it:  git branch -m {branch} old/{branch}",
        )
    return commit_merge(project.root, merge, f"Merge {branch}")


def require_commit(project: Project, base: str) -> str:
    if commit := commit_of(project.root, base):
        return commit
    raise Refused("unknown_base", f'"{base}" is no branch or commit here.', "See:  git branch -a")


def open_epic_branch(project: Project, epic_id: str, base: str) -> str:
    """Return the tip of the epic's branch, which starts from `base` if it is new."""
    branch = epic_branch(epic_id)
    if tip := branch_tip(project, branch):
        return tip
    with merging_into(project, epic_id):
        if not branch_tip(project, branch):
            move_epic_branch(project, epic_id, None, require_commit(project, base))
    return require_commit(project, f"refs/heads/{branch}")


def merging_into(
    project: Project, epic_id: str, *, wait: bool = True
) -> AbstractContextManager[bool]:
    """Be the only one to move the epic's branch."""
    return locked(project.state / Lock.EPIC_MERGE.of(safe_name(epic_id)), wait=wait)


def move_epic_branch(project: Project, epic_id: str, old: str | None, new: str) -> bool:
    """Move the epic's branch. False if it has moved already, or someone has it checked out."""
    branch = epic_branch(epic_id)
    if checkout_of(project, branch):
        return False
    update = ("update-ref", "-m", "gemba: epic", f"refs/heads/{branch}", new, old or "")
    if run_git(project.root, *update, ok=None).returncode == 0:
        return True
    if branch_tip(project, branch) != old:
        return False
    git(project.root, *update)  # No race, then: this time git's own complaint is raised.
    return True


def checkout_of(project: Project, branch: str) -> Path | None:
    found = (each.path for each in all_checkouts(project) if each.branch == branch)
    return next(filter(Path.exists, found), None)


def checked_out_refusal(project: Project, epic_id: str) -> Refused | None:
    branch = epic_branch(epic_id)
    if (checkout := checkout_of(project, branch)) is None:
        return None
    return Refused(
        "epic_checked_out",
        f"{branch} is checked out in {checkout}, and Gemba moves no branch under a checkout.",
        "Keep the files and let go of the branch, there:  git switch --detach",
    )


def branch_tips(project: Project) -> dict[str, str]:
    """Return the tips of all bead and epic branches."""
    listing = "--format=%(refname:lstrip=2) %(objectname)"
    lines = git(project.root, "for-each-ref", listing, "refs/heads/bead", "refs/heads/epic")
    return dict(line.split(" ") for line in lines.splitlines())


def listed(paths: Sequence[str]) -> str:
    return ", ".join(first_few(paths, 20))
