"""Keeping an epic's branch where the ledger says it is.

The ledger is written first and the branch follows, so a kill between the two is just one more
branch to put back.
"""

from collections.abc import Callable

from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import audit, database, escalations, evidence, landings
from gemba_tasks.ledger.landings import ROLLED_BACK
from gemba_tasks.scm.branches import branch_tip, epic_branch, safe_name
from gemba_tasks.scm.epic_branches import (
    checkout_of,
    listed,
    merging_into,
    move_epic_branch,
    open_epic_branch,
    with_branch,
)
from gemba_tasks.scm.git import commit_of, git, is_ancestor
from gemba_tasks.scm.includes import included_files
from gemba_tasks.scm.rewrite import Secrets, secrets_in
from gemba_tasks.work.gate import Gate, check_once, verify


def verified_tip(project: Project, epic_id: str, base: str) -> str:
    """Return the last commit that the gate let in. A new epic starts at its branch, or `base`."""
    if tip := _recorded_tip(project, epic_id):
        return tip
    with merging_into(project, epic_id):
        if not (tip := _recorded_tip(project, epic_id)):
            set_tip(project, epic_id, tip := open_epic_branch(project, epic_id, base))
        return tip


def set_tip(project: Project, epic_id: str, commit: str) -> None:
    _hold(project, epic_id, commit)
    landings.set_tip(project, epic_id, commit)


def advance(
    project: Project, epic_id: str, old: str, new: str, record: Callable[[], bool] = lambda: True
) -> bool:
    """Move the branch from `old` to a verified commit. The caller holds `merging_into`.

    `record` writes what else changes, in the same transaction, and may refuse. False if it does,
    or if the branch has moved or is checked out.
    """
    branch = epic_branch(epic_id)
    if branch_tip(project, branch) != old or checkout_of(project, branch):
        return False
    with database.transaction(project):
        if not record():
            return False
        landings.set_tip(project, epic_id, new)
    _hold(project, epic_id, new)
    move_epic_branch(project, epic_id, old, new)
    return True


def start_over(project: Project, epic_id: str, base: str) -> None:
    """Move a branch that a rollback has emptied up to `base`, where a new epic would start."""
    with merging_into(project, epic_id):
        tip, new = _recorded_tip(project, epic_id), commit_of(project.root, base)
        is_empty = is_emptied(project, epic_id)
        if is_empty and tip and new and new != tip and is_ancestor(project.root, tip, new):
            advance(project, epic_id, tip, new)


def is_emptied(project: Project, epic_id: str) -> bool:
    """Tell whether a rollback has taken back all that landed."""
    landed = landings.of_epic(project, epic_id)
    return bool(landed) and all(each.undone_by == ROLLED_BACK for each in landed)


def restore(project: Project, epic_id: str) -> None:
    """Put the branch back if it was deleted or moved backwards, unless a landing is under way."""
    if branch_tip(project, epic_branch(epic_id)) == landings.tip(project, epic_id):
        return
    with merging_into(project, epic_id, wait=False) as free:
        if free and (tip := _recorded_tip(project, epic_id)):
            now = branch_tip(project, epic_branch(epic_id))
            behind = now != tip and (now is None or is_ancestor(project.root, now, tip))
            if behind and move_epic_branch(project, epic_id, now, tip):
                progress.report(f"Put {epic_branch(epic_id)} back at {tip[:7]}, as it last landed.")


def reconcile(gate: Gate, epic_id: str, base: str) -> str:
    """Return the verified tip, once commits that someone else put on the branch are dealt with.

    They stay if they pass the check. Otherwise they move to a branch of their own.
    """
    project, branch = gate.project, epic_branch(epic_id)
    tip = verified_tip(project, epic_id, base)
    restore(project, epic_id)
    if not _foreign_tip(project, epic_id):
        return tip
    with merging_into(project, epic_id):
        tip = verified_tip(project, epic_id, base)
        if not (theirs := _foreign_tip(project, epic_id)) or checkout_of(project, branch):
            return tip
        try:
            advance(project, epic_id, theirs, _admitted(gate, branch, theirs, tip), gate.wanted)
        except Refused as refusal:
            if gate.wanted():
                _set_aside(gate, epic_id, theirs, tip, refusal.message)
        return verified_tip(project, epic_id, base)


def accept_rollback(project: Project, epic_id: str) -> list[str]:
    """Take the branch as a rollback has left it, and return the beads that it no longer has."""
    with merging_into(project, epic_id):
        tip = branch_tip(project, epic_branch(epic_id))
        if tip == landings.tip(project, epic_id):
            return []

        def has(commit: str | None) -> bool:
            return bool(tip and commit and is_ancestor(project.root, commit, tip))

        undone = {}
        for each in landings.of_epic(project, epic_id):
            reverted = each.undone_by not in (None, ROLLED_BACK) and has(each.undone_by)
            kept = each.undone_by if reverted else None
            undone[each] = kept if has(each.commit) else ROLLED_BACK
        left = {each.bead for each, by in undone.items() if by is None}
        gone = sorted(
            {each.bead for each, by in undone.items() if by and not each.undone_by} - left
        )
        with database.transaction(project):
            for each, by in undone.items():
                landings.set_undone(project, each, by)
            landings.forget_closings(project, gone)
            landings.set_tip(project, epic_id, tip)
        if tip:
            _hold(project, epic_id, tip)
        return gone


def _recorded_tip(project: Project, epic_id: str) -> str | None:
    """Return the ledger's tip, unless the repository lacks it, as a fresh clone does."""
    tip = landings.tip(project, epic_id)
    return tip and commit_of(project.root, tip)


def _hold(project: Project, epic_id: str, commit: str) -> None:
    """Keep the commit from `git gc`, whatever becomes of the branch."""
    git(project.root, "update-ref", f"refs/gemba/epics/{safe_name(epic_id)}", commit)


def _foreign_tip(project: Project, epic_id: str) -> str | None:
    """Return the branch's tip, if that has commits that the gate has not seen."""
    now = branch_tip(project, epic_branch(epic_id))
    tip = landings.tip(project, epic_id)
    return now if now and tip and now != tip and not is_ancestor(project.root, now, tip) else None


def _admitted(gate: Gate, branch: str, theirs: str, tip: str) -> str:
    """Return a commit with both their commits and all that has landed, or refuse."""
    root = gate.project.root
    both = with_branch(gate.project, theirs, f"what had landed on {branch}", tip, theirs[:7])
    if leaked := secrets_in(root, both, [tip], Secrets.of(root, included_files(root), [tip])):
        raise Refused("secret", f"they hold included files: {listed(leaked)}.")
    check = verify(gate, both)
    # Where the check failed before them too, they are not what breaks it.
    if not check.passed and (check_once(gate, tip).passed or not gate.wanted()):
        raise Refused("check_failed", check.report)
    return check.commit


def _set_aside(gate: Gate, epic_id: str, theirs: str, tip: str, why: str) -> None:
    project, branch = gate.project, epic_branch(epic_id)
    aside = f"moved/{safe_name(epic_id)}-{theirs[:8]}"
    git(project.root, "update-ref", f"refs/heads/{aside}", theirs)
    if not move_epic_branch(project, epic_id, theirs, tip):
        return
    told = f"Commits were put on {branch} from outside, and cannot stay. They are now on {aside}."
    progress.report(told)
    audit.record(project, "set aside", asked=branch, resolved=theirs, outcome=told)
    if (session := gate.like) and not session.ended_at:
        evidence.add(session, "custom", f"moved-{theirs[:7]}", told, why)
        escalations.escalate(session, escalations.EPIC_MOVED, f"{told}\n{why}", urgency="advisory")
