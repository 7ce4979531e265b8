"""Taking a rejected bead's work back. No way of doing it discards a commit."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.stores import open_store
from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import audit, landings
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
    dependents: Sequence[str] = ()
    """The finished beads that depend on this one, directly or not."""
    with_dependents: Offer | None = None

    def as_json(self) -> dict[str, object]:
        wider = self.with_dependents and self.with_dependents.as_json()
        plain = {"summary": self.summary, "command": self.command}
        return plain | {"dependents": list(self.dependents), "with_dependents": wider}

    def about_dependents(self) -> str:
        named = f"Depending on it: {', '.join(self.dependents)}." if self.dependents else ""
        return f"{named}\n{self.with_dependents}" if self.with_dependents else named

    def __str__(self) -> str:
        return f"{self.summary}:  {shlex.join(self.command)}\n{self.about_dependents()}".rstrip()


def offer_for(project: Project, item: Item) -> Offer | None:
    """Find a way to take the work back. None if there is none, or an agent has gone on with it."""
    offer, graph = _offer_for_one(project, item), open_store(project).load()
    depending = _depending_on(graph, item.bead)
    landed = {each: s[0].at for each in depending if (s := standing_landings(project, each))}
    named = sorted(
        each for each in depending if each in landed or graph.beads[each].status == "closed"
    )
    was_landed = landings.of_bead(project, item.bead)
    if not offer and landed and was_landed and not standing_landings(project, item.bead):
        done = "Its own work has been taken back already"
        offer = Offer(done, ["gemba", "walk", item.bead, "--take-back"], lambda: f"{done}.")
    if not offer or not landed:
        return offer and replace(offer, dependents=named)
    newest_first = sorted(landed, key=landed.__getitem__, reverse=True)
    command = ["gemba", "walk", item.bead, "--take-back", "--dependents"]
    act = partial(_revert_all, project, newest_first, offer.act)
    wider = Offer(f"Also revert and reopen {', '.join(newest_first)}", command, act)
    return replace(offer, dependents=named, with_dependents=wider if offer.act else None)


def _depending_on(graph: Graph, bead_id: str) -> set[str]:
    """Find the beads that wait for this one, or for a bead that holds it, however indirectly."""
    found, count = {bead_id}, 0
    while len(found) > count:
        count, causes = (
            len(found),
            found | {up.id for each in found for up in graph.ancestors(each)},
        )
        for each in graph.beads:
            if any(blocker.id in causes for blocker in graph.own_blockers(each)):
                found |= {each, *(below.id for below in graph.descendants(each))}
    return found - {bead_id}


def _revert_all(project: Project, dependents: Sequence[str], last: Callable[[], str] | None) -> str:
    """Take back each dependent and reopen it, then the bead itself. The check runs each time."""
    assert last
    beads, done = open_store(project), list[str]()
    try:
        for bead_id in dependents:
            take_back(project, bead_id)
            done.append(bead_id)
            above = (each.id for each in beads.load().ancestors(bead_id) if each.status == "closed")
            for each in (bead_id, *above):
                beads.reopen(each)
        return f"Reverted and reopened {', '.join(done)}. {last()}"
    except Refused as error:
        if not done:
            raise
        message = f"{', '.join(done)} went back, but then: {error.message}"
        raise GembaError(error.code, message, error.fix) from error


def _offer_for_one(project: Project, item: Item) -> Offer | None:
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
