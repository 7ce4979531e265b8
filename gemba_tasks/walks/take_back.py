"""Taking a rejected bead's work back. No way of doing it discards a commit."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import audit
from gemba_tasks.ledger.checkpoints import named
from gemba_tasks.ledger.evidence import evidence_of
from gemba_tasks.ledger.placements import of_session
from gemba_tasks.ledger.sessions import Session, sessions_of
from gemba_tasks.ledger.walks import Item
from gemba_tasks.rollback.branches import why_branch_stays
from gemba_tasks.scm.branches import branch_tip, epic_branch, safe_name
from gemba_tasks.scm.epic_branches import (
    checkout_of,
)
from gemba_tasks.scm.git import git, is_ancestor
from gemba_tasks.work.landing import standing_landings, take_back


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
    """Find a way to take the work back. None if there is none, or an agent has gone on with it."""
    bead_id, sessions = item.bead, sessions_of(project, item.bead)
    here = ["gemba", "walk", bead_id, "--take-back"]
    revert = None
    for landing in standing_landings(project, bead_id)[:1]:
        summary = f"Add a commit to {epic_branch(landing.epic)} that reverts it"
        revert = Offer(summary, here, partial(_revert, project, bead_id, landing.epic))
    if placement := of_session(project, bead_id):
        return revert if placement.ending == "landed" and not item.escalation else None
    # Beads keeps its times in whole seconds.
    if not sessions or not sessions[-1].ended_at or sessions[-1].created_at > item.at + 1:
        return None
    session = sessions[-1]
    if item.escalation and session.accepted:
        return None  # The answer was to a question, and the bead stays closed.
    if revert:
        return revert
    head = branch_tip(project, session.branch)
    committed = head and head != session.base_commit
    if head and committed and is_ancestor(project.root, head, session.base):
        return None if session.epic else _users_revert(session, head)  # An epic has reverted it.
    checkout = checkout_of(project, session.branch)
    if checkout == session.worktree and head:
        return _rollback(sessions, head)
    if head and committed and not checkout:
        name = f"rejected/{safe_name(bead_id)}-{head[:8]}"
        return Offer(f"Rename its branch to {name}", here, partial(_set_aside, session, name))
    return None


def _users_revert(session: Session, head: str) -> Offer | None:
    """By name, since the branch may have taken in other people's commits."""
    own = [item["ref"] for item in evidence_of(session) if item["kind"] == "commit"]
    if not own or not is_ancestor(session.project.root, own[-1], head):
        return None  # They have been rewritten since.
    summary = f"It is in {session.base}, which is yours to change. With that checked out"
    return Offer(summary, ["git", "revert", *(commit[:12] for commit in reversed(own))])


def _rollback(sessions: list[Session], head: str) -> Offer:
    """To the commit that the work began at, once retention has dropped that checkpoint."""
    session = sessions[-1]
    project, base = session.project, session.base_commit
    first = next((it for it in sessions if it.base_commit == base and it.start_checkpoint), session)
    kept = named(project, first.start_checkpoint or "")
    start, commit = (kept[0].id, kept[0].head) if kept else (base[:12], base)
    command = ["gemba", "rollback", start, "--session", session.id]
    if why := why_branch_stays(find_repo(project, session.worktree), head, commit):
        stays = f"The branch stays, as {one_line(why, 200)}"
        return Offer(f"{stays}. Roll only its files back to before the agent started", command)
    return Offer(
        "Roll its worktree and branch back to before the agent started", [*command, "--head"]
    )


def _set_aside(session: Session, name: str) -> str:
    git(session.project.root, "branch", "--move", session.branch, name)
    outcome = f"{session.branch} is now {name}."
    audit.record(session.project, "take back", asked=session.bead, outcome=outcome)
    return outcome


def _revert(project: Project, bead_id: str, epic_id: str) -> str:
    return f"Reverted on {epic_branch(epic_id)} by commit {take_back(project, bead_id)[:12]}."
