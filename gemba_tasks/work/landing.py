"""Landing a verified bead on its epic's branch."""

from collections.abc import Callable
from dataclasses import dataclass

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import defused, one_line
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm.branches import epic_branch
from gemba_tasks.scm.epic_branches import (
    listed,
    merging_into,
    require_commit,
)
from gemba_tasks.scm.git import git, is_ancestor
from gemba_tasks.scm.merges import Merge, commit_merge, tree_of, try_merge
from gemba_tasks.work.owners import BeadOwner, owner_of
from gemba_tasks.worktrees.workspace import try_worktree_git, uncommitted_work, worktree_git


@dataclass(frozen=True)
class Landing:
    """Neither merged nor in conflict means that the check failed on the merged result."""

    merged: bool
    conflict: str | None = None
    """What to tell the agent."""


def land(project: Project, session: Session, check: Callable[[str], bool]) -> Landing:
    """Merge the bead's branch into its epic's, if the merged commit passes `check`."""
    assert session.epic, "only a bead of an epic lands"
    owner = owner_of(session)
    while True:
        owner.await_epic()
        with merging_into(project, session.epic):
            if landing := _try_landing(session, session.epic, check, owner):
                return landing


def _try_landing(
    session: Session, epic_id: str, check: Callable[[str], bool], owner: BeadOwner
) -> Landing | None:
    """Land once. None if someone moved the epic's branch meanwhile, or checked it out."""
    project, root, target = session.project, session.project.root, epic_branch(epic_id)
    backend_of(session).sync_branch(session)
    tip = owner.epic_tip()
    head = require_commit(project, f"refs/heads/{session.branch}")
    if is_ancestor(root, head, tip):
        # With nothing to merge, a ticket must still be marked.
        return Landing(merged=True) if owner.move_epic(tip, tip) else None
    if unresolved := _conflict_markers(project, tip, head):
        return Landing(
            False,
            f"Conflict markers from a merge are still in: {listed(unresolved)}\n"
            "Resolve them, keeping the intent of both sides, then commit and finish again.",
        )
    if git(root, "rev-parse", f"{head}^@").split()[:-1] == [tip]:
        # An earlier try made this merge, and may have stopped before its check.
        result, needs_check = head, True
    else:
        merge = try_merge(root, tip, head)
        if merge.conflicts is not None:
            return Landing(False, _conflict_feedback(target, merge))
        message = f"Merge {session.branch}: {one_line(defused(session.title), 200)}"
        result = commit_merge(root, merge, message)
        needs_check = merge.tree != tree_of(root, head)
        if obstacle := _advance_worktree(session, result):
            return Landing(
                False,
                f"Your work could not be merged with {target}:\n{obstacle}\n"
                f"Commit or remove those files, run `git merge {target}`, and finish again.",
            )
    if needs_check and not check(result):
        return Landing(merged=False)
    return Landing(merged=True) if owner.move_epic(tip, result) else None


def _advance_worktree(session: Session, commit: str) -> str | None:
    """Bring the worktree and the bead's branch to `commit`, or return git's objection."""
    done = try_worktree_git(session, "merge", "--ff-only", "--no-verify-signatures", "-q", commit)
    if done.status != 0:
        if uncommitted_work(session):
            return done.output.strip()
        # Only by-products of the setup or the check are in the way.
        worktree_git(session, "reset", "--hard", "-q", commit)
    backend_of(session).sync_branch(session)
    return None


def _conflict_feedback(target: str, merge: Merge) -> str:
    return (
        f"Other beads have reached {target} since you started, and your work conflicts with "
        f"theirs in: {listed(merge.conflicts or [])}\n"
        f"Run `git merge {target}`, resolve each conflict keeping the intent of both sides, "
        "commit, and finish again."
    )


def _conflict_markers(project: Project, tip: str, head: str) -> list[str]:
    """Files that a merge on the bead's branch left with markers, which git takes as resolved."""
    if not git(project.root, "rev-list", "--merges", "-1", f"{tip}..{head}"):
        return []
    plain = ("diff-tree", "-r", "-p", "-U0", "--no-prefix", "-G^>>>>>>> ")
    path, found = "", []
    for line in git(project.root, *plain, tip, head).split("\n"):
        if line.startswith("+++ "):
            path = line[4:].strip()
        elif line.startswith("+>>>>>>> "):
            found.append(path)
    return list(dict.fromkeys(found))
