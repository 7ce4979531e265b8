"""Changes to an epic's branch that no live bead asks for: gathering a bead, and taking one back.

They go through the gate as a queued bead does.
"""

from collections.abc import Callable

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import defused, one_line
from gemba_tasks.ledger import audit, landings, revisions
from gemba_tasks.ledger.landings import ROLLED_BACK, Landing
from gemba_tasks.ledger.placements import of_session
from gemba_tasks.ledger.session_settings import epic_settings
from gemba_tasks.ledger.sessions import Session, sessions_of
from gemba_tasks.scm.branches import bead_branch, branch_tip, epic_branch
from gemba_tasks.scm.epic_branches import checked_out_refusal, listed, merging_into
from gemba_tasks.scm.git import commit_of, git, git_command, is_ancestor
from gemba_tasks.scm.merges import (
    commit_merge,
    holds_work_of,
    new_commit,
    try_merge,
    try_revert,
)
from gemba_tasks.work.epic_branch import advance, reconcile
from gemba_tasks.work.gate import Check, Gate, record_check, verify


def standing_landings(project: Project, bead_id: str) -> list[Landing]:
    """Return what the bead has brought to its epic's branch and is still there, newest first."""
    if not landings.of_bead(project, bead_id):
        _record_early_landing(project, bead_id)
    return [each for each in landings.standing(project, bead_id) if each.onto != each.commit]


def gather(session: Session, epic_id: str, base: str) -> None:
    """Land the verified work of a bead that was finished apart from its epic, once."""
    project, root, target = session.project, session.project.root, epic_branch(epic_id)
    head = commit_of(root, session.verified_commit or f"refs/heads/{session.branch}")
    earlier = [each for each in landings.of_bead(project, session.bead) if each.epic == epic_id]
    had = any(each.session == session.id and each.undone_by != ROLLED_BACK for each in earlier)
    accepted = [each for each in sessions_of(project, session.bead) if each.accepted]
    if had or not head or accepted[-1].id != session.id:
        return

    def merged(tip: str) -> str:
        if holds_work_of(root, tip, head):
            return tip
        merge = try_merge(root, tip, head)
        if merge.conflicts is not None:
            raise Refused(
                "blockers_conflict",
                f"{session.branch} cannot be merged into {target}:"
                f" conflict in {listed(merge.conflicts)}.",
                f"Merge it there yourself, or reopen the bead:  gemba beads reopen {session.bead}",
            )
        message = f"Merge {session.branch}: {one_line(defused(session.title), 200)}"
        return commit_merge(root, merge, message)

    def record(tip: str, check: Check) -> None:
        landings.record(project, Landing(epic_id, session.bead, session.id, tip, check.commit))
        record_check(session, check)

    gate = Gate(project, epic_settings(project, epic_id), session)
    _change(gate, epic_id, base, merged, record, f"with {session.bead}")


def take_back(project: Project, bead_id: str) -> str:
    """Revert a landed bead on its epic's branch if the check passes without it. The new tip."""
    if not (standing := standing_landings(project, bead_id)):
        raise Refused("not_landed", f"{bead_id} has no work on an epic's branch.")
    epic_id, root = standing[0].epic, project.root
    if revisions.commits_to_merge(project, bead_id, done=True):
        raise Refused(
            "revert_of_merge",
            f"{bead_id} merged another branch in, and a revert would undo that branch's commits.",
            f"Say what should change instead:  gemba revise {bead_id} TEXT",
        )
    target, bead = epic_branch(epic_id), open_store(project).load().beads.get(bead_id)
    subject = one_line(defused(f"{bead_id}: {bead.title}" if bead else bead_id), 200)

    def reverted(tip: str) -> str:
        for each in standing:
            merge = try_revert(root, tip, each.onto, each.commit)
            if merge.conflicts is not None:
                undo = git_command(root, "diff", each.commit[:12], each.onto[:12])
                raise Refused(
                    "revert_conflicts",
                    f"later work on {target} builds on {bead_id}, in {listed(merge.conflicts)}.",
                    f"Take that back first, or apply this to the branch by hand:  {undo}",
                )
            message = f"Revert {subject}\n\nThis takes back commit {each.commit}."
            tip = new_commit(root, merge.tree, (tip,), message)
        return tip

    def record(tip: str, check: Check) -> None:
        for each in standing:
            landings.set_undone(project, each, check.commit)
        outcome = f"Reverted on {target} by commit {check.commit[:12]}."
        audit.record(project, "take back", asked=bead_id, outcome=outcome)

    with merging_into(project, epic_id):
        if standing != standing_landings(project, bead_id):
            return take_back(project, bead_id)
        like = next(reversed(sessions_of(project, bead_id)), None)
        gate = Gate(project, epic_settings(project, epic_id), like)
        return _change(gate, epic_id, standing[0].commit, reverted, record, f"without {bead_id}")


def _change(
    gate: Gate,
    epic_id: str,
    base: str,
    build: Callable[[str], str],
    record: Callable[[str, Check], None],
    what: str,
) -> str:
    """Move the epic's branch to what `build` makes of its tip, if that passes the check."""
    project = gate.project
    with merging_into(project, epic_id):
        tip = reconcile(gate, epic_id, base)
        if (commit := build(tip)) == tip:
            return tip
        if refusal := checked_out_refusal(project, epic_id):
            raise refusal
        check = verify(gate, commit, merging_onto=tip)
        if not check.passed:
            raise Refused(
                "check_failed",
                f"{epic_branch(epic_id)} would fail {what}, so it is unchanged. {check.report}",
                "Give a bead the job of mending that, or take back the work that is in the way.",
            )

        def recorded() -> bool:
            record(tip, check)
            return True

        if advance(project, epic_id, tip, check.commit, recorded):
            return check.commit
        moved = Refused("epic_moved", f"{epic_branch(epic_id)} has just moved.", "Try again.")
        raise checked_out_refusal(project, epic_id) or moved


def _record_early_landing(project: Project, bead_id: str) -> None:
    """Add a landing that a ledger of format 1 lacks. The bead's branch was left at its merge."""
    accepted = [each for each in sessions_of(project, bead_id) if each.accepted]
    if (placement := of_session(project, bead_id)) and placement.ending == "landed":
        epic_id, session_id, start = placement.epic, placement.session, None
    elif accepted and (session := accepted[-1]).epic and not session.verified_commit:
        epic_id, session_id, start = session.epic, session.id, session.base_commit
    else:
        return
    head, tip = (branch_tip(project, each) for each in (bead_branch(bead_id), epic_branch(epic_id)))
    if not (head and tip) or head == start or not is_ancestor(project.root, head, tip):
        return
    if commit_of(project.root, f"{head}^2"):
        onto = git(project.root, "rev-parse", f"{head}^")
        landings.record(project, Landing(epic_id, bead_id, session_id, onto, head))
