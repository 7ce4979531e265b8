"""Taking a rejected bead's work back. No way of doing it discards a commit."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gemba_tasks import audit
from gemba_tasks.epics.branches import (
    checked_out_refusal,
    checkout_of,
    listed,
    merging_into,
    move_epic_branch,
    require_commit,
)
from gemba_tasks.epics.merges import commit_tree, tree_of, try_merge
from gemba_tasks.errors import Refused
from gemba_tasks.project import Project
from gemba_tasks.scm.branches import branch_tip, epic_branch, safe_name
from gemba_tasks.scm.git import git, is_ancestor
from gemba_tasks.scm.problems import git_command
from gemba_tasks.sessions.model import Session
from gemba_tasks.sessions.store import sessions_of
from gemba_tasks.walks.store import Item
from gemba_tasks.walks.work import REVERT, landings


@dataclass(frozen=True)
class Offer:
    """With `act`, the walk does it. Otherwise `command` does: a rollback, or the operator's git."""

    summary: str
    command: list[str]
    act: Callable[[], str] | None = None

    def as_json(self) -> dict[str, object]:
        return {"summary": self.summary, "command": self.command}

    def __str__(self) -> str:
        return f"{self.summary}:  {shlex.join(self.command)}"


def offer_for(project: Project, item: Item) -> Offer | None:
    """None if the bead has no work, or an agent is still on it or has done newer work."""
    bead_id, sessions = item.bead, sessions_of(project, item.bead)
    # Beads keeps its times in whole seconds.
    if not sessions or not sessions[-1].ended_at or sessions[-1].created_at > item.at + 1:
        return None
    session, here = sessions[-1], ["gemba", "walk", bead_id, "--take-back"]
    if session.epic and landings(project, session):
        summary = f"Add a commit to {epic_branch(session.epic)} that reverts it"
        return Offer(summary, here, partial(_revert, session, session.epic))
    head = branch_tip(project, session.branch)
    committed = head and head != session.base_commit
    if head and committed and is_ancestor(project.root, head, session.base):
        if session.epic:
            return None  # Reverted already.
        span = f"{session.base_commit[:12]}..{head[:12]}"
        summary = f"It is in {session.base}, which is yours to change. With that checked out"
        return Offer(summary, ["git", "revert", "--no-merges", span])
    checkout = checkout_of(project, session.branch)
    starts = [it.start_checkpoint for it in sessions if it.base_commit == session.base_commit]
    if checkout == session.worktree and (start := next(filter(None, starts), None)):
        command = ["gemba", "rollback", start, "--session", session.id, "--head"]
        return Offer("Roll its worktree and branch back to before the agent started", command)
    if head and committed and not checkout:
        name = f"rejected/{safe_name(bead_id)}-{head[:8]}"
        return Offer(f"Rename its branch to {name}", here, partial(_set_aside, session, name))
    return None


def _set_aside(session: Session, name: str) -> str:
    git(session.project.root, "branch", "--move", session.branch, name)
    return _audited(session, f"{session.branch} is now {name}.")


def _revert(session: Session, epic_id: str) -> str:
    project, branch = session.project, epic_branch(epic_id)
    with merging_into(project, epic_id):
        tip = reverted = require_commit(project, f"refs/heads/{branch}")
        for landing in landings(project, session):
            reverted = _without(session, reverted, landing, branch)
        if not move_epic_branch(project, epic_id, tip, reverted):
            moved = Refused("epic_moved", f"{branch} has just moved.", "Try again.")
            raise checked_out_refusal(project, epic_id) or moved
    return _audited(session, f"Reverted on {branch} by commit {reverted[:12]}.")


def _without(session: Session, tip: str, landing: str, branch: str) -> str:
    root = session.project.root

    # With no checkout, a revert is a merge with a commit that undoes the landing.
    merge = try_merge(
        root, tip, commit_tree(root, tree_of(root, f"{landing}^"), (landing,), "Undo")
    )
    if merge.conflicts is not None:
        steps = (("switch", branch), ("revert", "-m", "1", landing[:12]))
        raise Refused(
            "revert_conflicts",
            f"later work on {branch} builds on {session.bead}, in {listed(merge.conflicts)}.",
            "Revert it by hand:  " + " && ".join(git_command(root, *step) for step in steps),
        )
    message = f"{REVERT.format(landing)}\n\n{session.bead} was rejected in review."
    return commit_tree(root, merge.tree, (tip,), message)


def _audited(session: Session, outcome: str) -> str:
    audit.record(session.project, "take back", asked=session.bead, outcome=outcome)
    return outcome
