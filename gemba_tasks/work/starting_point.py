"""The commit that a bead starts from, which has the code of its closed blockers."""

from collections.abc import Collection

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm.branches import bead_branch, branch_tip, epic_branch
from gemba_tasks.scm.epic_branches import branch_tips, require_commit, with_branch
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work.epic_branch import verified_tip
from gemba_tasks.work.owners import owner_of


def starting_point(
    project: Project, graph: Graph, bead_id: str, *, base: str, epic_id: str | None
) -> str:
    """Return the epic's tip, or `base`, with whatever it lacks of the bead's closed blockers."""
    start = verified_tip(project, epic_id, base) if epic_id else require_commit(project, base)
    # An epic's own beads reach its branch by being verified, and in no other way.
    landed = {bead.id for bead in graph.descendants(epic_id)} if epic_id else set()
    for branch, tip in _blockers_branches(project, graph, bead_id, landed).items():
        start = with_branch(project, start, branch, tip, f"the start of {bead_id}")
    return start


def move_up(session: Session) -> Session:
    """Have a bead that has not begun start from its epic's tip as that is now."""
    if session.epic and not session.ticket and not branch_tip(session.project, session.branch):
        tip = owner_of(session).epic_tip()
        if tip != session.base_commit and is_ancestor(
            session.project.root, session.base_commit, tip
        ):
            return lifecycle.move_start(session, tip)
    return session


def _blockers_branches(
    project: Project, graph: Graph, bead_id: str, skipped: Collection[str]
) -> dict[str, str]:
    """List the branches that hold the work of the bead's blockers.

    A blocker with no branch, such as a decision, passes on its children's and blockers'.
    """
    queue = [bead for bead in graph.blockers(bead_id) if bead.id not in skipped]
    tips = branch_tips(project) if queue else {}
    seen, found = {bead.id for bead in queue}, {}
    for bead in queue:
        if bead.status != "closed":
            continue
        if branch := _branch_of(bead, tips):
            found[branch] = tips[branch]
            continue
        for earlier in (*graph.children(bead.id), *graph.own_blockers(bead.id)):
            if earlier.id not in seen and earlier.id not in skipped:
                seen.add(earlier.id)
                queue.append(earlier)
    return found


def _branch_of(bead: Bead, tips: Collection[str]) -> str | None:
    return next(
        (name for name in (epic_branch(bead.id), bead_branch(bead.id)) if name in tips), None
    )
