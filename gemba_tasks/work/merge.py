"""Merging finished work into a branch of the user's. Only the commit that passed reaches it."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.checkpoints.capture import checkpoint_worktree
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import defused, one_line
from gemba_tasks.ledger import audit, epics, evidence, merges
from gemba_tasks.ledger.merges import Merged
from gemba_tasks.ledger.sessions import Session, sessions_of, sessions_of_epic
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.scm.branches import bead_branch, branch_tip, default_branch, epic_branch
from gemba_tasks.scm.epic_branches import listed
from gemba_tasks.scm.git import commit_of, git, git_command, is_ancestor
from gemba_tasks.scm.includes import included_files
from gemba_tasks.scm.merges import commit_merge, holds_work_of, try_merge
from gemba_tasks.scm.rewrite import Secrets, secrets_in
from gemba_tasks.scm.user_checkout import checkout_on, moved_submodules, update_checkout
from gemba_tasks.work.gate import Gate, cannot_start, verify
from gemba_tasks.work.revision import epic_of, verified_commit
from gemba_tasks.work.verdict import Verdict

_OF_GEMBA = ("bead/", "epic/")


@dataclass(frozen=True, repr=False)
class MergePlan:
    project: Project
    bead: Bead
    branch: str
    head: str
    is_verified: bool
    """False if commits have been put on the branch since its last check."""
    into: str
    tip: str
    checkout: Path | None
    """Where the target is checked out."""
    like: Session | None
    """The session whose sandbox or container the check gets."""
    already: bool
    """The target has the work, by a merge, a squash or a rebase."""


def plan_merge(project: Project, bead_id: str, into: str | None = None) -> MergePlan:
    """Find what a merge would join, or refuse it. Nothing is changed."""
    graph = trusted_graph(project)
    bead = graph.get(bead_id)
    _require_finished(project, graph, bead)
    sessions = (sessions_of_epic if bead.is_container else sessions_of)(project, bead.id)
    branch = (epic_branch if bead.is_container else bead_branch)(bead.id)
    verified = verified_commit(project, bead.id)
    head = _head_of(project, bead, branch, verified and commit_of(project.root, verified))
    if run := epics.find(project, bead.id):
        base = run.options.get("base")
    else:
        base = sessions[-1].base if sessions else None
    into, tip = _target(project, into, base)
    already = holds_work_of(project.root, tip, head)
    checkout = None if already else checkout_on(project, into)
    like = next((each for each in reversed(sessions) if each.accepted), None)
    facts = (branch, head, head == verified, into, tip, checkout, like, already)
    return MergePlan(project, bead, *facts)


def check_merge(plan: MergePlan, wanted: Callable[[], bool] = lambda: True) -> Verdict:
    """Make the merge commit and check it. If it fails, the feedback is for an agent."""
    project, root = plan.project, plan.project.root
    if begun := _begun(plan):
        return Verdict("passed", begun.merged)
    _require_no_secret(plan)
    gate = Gate(project, load_settings(project), plan.like, wanted)
    merge = try_merge(root, plan.tip, plan.head)
    if merge.conflicts is not None:
        summary = f"Resolve the conflicts with {plan.into}"
        cause = f"{plan.branch} conflicts with {plan.into} in: {listed(merge.conflicts)}"
    else:
        message = f"Merge {plan.branch}: {one_line(defused(plan.bead.title), 200)}"
        commit = commit_merge(root, merge, message)
        _update_files(plan, commit, dry_run=True)  # Now, and not only after a long check.
        progress.report(f"Checking {plan.branch} merged with {plan.into}...")
        check = verify(gate, commit, merging_onto=plan.tip)
        if not wanted():
            return Verdict("void")
        if check.passed:
            if check.flaked is not None:
                progress.report("The check is flaky: it failed, then passed, on the same files.")
            return Verdict("passed", check.commit)
        if cannot_start(gate, check, plan.tip):
            raise Refused(
                "check_cannot_start",
                f"the check cannot start, with or without {plan.branch}. {check.report}",
                "Mend verify.command or worktrees.setup in .gemba/config.toml, and merge again.",
            )
        summary = f"Make the check pass when merged with {plan.into}"
        cause = f"{plan.branch} fails when merged with {plan.into}. {check.report}"
    if not plan.is_verified and not (alone := verify(gate, plan.head)).passed:
        raise Refused(
            "unverified",
            f"{plan.branch} has commits that fail the check by themselves. {alone.report}",
            "Mend them, or take them off the branch, and merge again.",
        )
    return Verdict("failed", plan.head, "merge_failed", cause, f"{summary}\n\n{cause}")


def carry_out(plan: MergePlan, commit: str) -> bool:
    """Move the target to the verified commit. False if it or the work has moved since the plan.

    The branch moves last, so a kill leaves the merge as uncommitted changes, for the next try.
    """
    project = plan.project
    with locked(project.state / Lock.RESTORE):
        if not (now := _unchanged(plan)):
            return False
        _update_files(now, commit, dry_run=True)
        merge = _begun(now) or _begin(now, commit)
        if not _unchanged(now):  # A first checkpoint takes a while.
            return False
        try:
            _update_files(now, commit)
            reason = f"gemba merge {plan.branch}"
            git(project.root, "update-ref", "-m", reason, f"refs/heads/{now.into}", commit, now.tip)
        except (GembaError, OSError) as error:
            raise GembaError(
                "merge_incomplete",
                f"{now.into} has not moved, and its files may have: {explain(error).message}",
                f"Mend that, and merge again to finish.\nOr go back:  {merge.undo}",
            ) from error
        merges.mark_done(project, merge)
    resolved = f"{plan.branch} at {plan.head} into {plan.into} at {plan.tip}"
    outcome = f"merged as {commit[:12]}; undo with {merge.undo_checkpoint}"
    audit.record(project, "merge", asked=plan.bead.id, resolved=resolved, outcome=outcome)
    return True


def outcome_of(plan: MergePlan) -> dict[str, Any]:
    """Describe a merge that has been made, now or `already`."""
    project, root = plan.project, plan.project.root
    tip = branch_tip(project, plan.into) or plan.tip
    merge = merges.latest(project, plan.bead.id, plan.into)
    if merge and not (merge.head == plan.head and is_ancestor(root, merge.merged, tip)):
        merge = None
    return {
        "bead": plan.bead.id,
        "branch": plan.branch,
        "into": plan.into,
        "already": plan.already,
        "commit": merge.merged if merge else tip,
        "undo_checkpoint": merge.undo_checkpoint if merge else None,
        # Later, it would take newer commits back too.
        "undo": merge.undo if merge and merge.merged == tip else None,
        "notes": [] if plan.already else _notes(plan, tip),
    }


def _require_finished(project: Project, graph: Graph, bead: Bead) -> None:
    epic_id = epic_of(project, graph, bead)
    if epic_id and epic_id != bead.id:
        raise Refused(
            "part_of_epic",
            f"the work of {bead.id} goes to {epic_branch(epic_id)}, which is merged as a whole.",
            f"Merge that:  gemba merge {epic_id}",
        )
    left = [each.id for each in graph.descendants(bead.id) if epic_id and each.is_active]
    if left or bead.is_active:
        which = f": {listed(left)} {'is' if len(left) == 1 else 'are'} not done" if left else ""
        again = " --reuse" if sessions_of(project, bead.id) else ""
        raise Refused(
            "unfinished",
            f"{bead.id} is not finished{which}.",
            f"See where it stands:  gemba status\nCarry on:  gemba dispatch {bead.id}{again}"
            + ("\nTo do without a bead, first:  gemba beads close ID" if left else ""),
        )


def _head_of(project: Project, bead: Bead, branch: str, verified: str | None) -> str:
    """Return the branch's tip or, if that was deleted or moved back, what the ledger has."""
    tip = branch_tip(project, branch)
    if verified and (not tip or is_ancestor(project.root, tip, verified)):
        return verified
    if not tip:
        fix = f"Give it to an agent:  gemba dispatch {bead.id}"
        raise Refused("no_branch", f"there is no branch {branch} to merge.", fix)
    if bead.is_container and verified and not holds_work_of(project.root, tip, verified):
        raise Refused(
            "unverified",
            f"{branch} has been rewritten, and lacks work that landed on it.",
            f"Put that back, with the branch checked out:  git merge {verified[:12]}",
        )
    return tip


def _target(project: Project, into: str | None, base: str | None) -> tuple[str, str]:
    """Return the branch to merge into, and its tip. By default, the one the work started from."""
    if into is None:
        is_users = base and not base.startswith(_OF_GEMBA) and branch_tip(project, base)
        into = base if base and is_users else default_branch(project)
    branches = git(project.root, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    if into.startswith(_OF_GEMBA) or into not in branches.split("\n"):
        raise Refused(
            "unknown_target",
            f'"{one_line(into)}" is not a local branch of yours.',
            "Name one with --into. To list them:  git branch",
        )
    return into, str(branch_tip(project, into))


def _require_no_secret(plan: MergePlan) -> None:
    root, bases = plan.project.root, [plan.tip]
    if leaked := secrets_in(root, plan.head, bases, Secrets.of(root, included_files(root), bases)):
        raise Refused(
            "included_file_committed",
            f"commits of {plan.branch} hold {listed(leaked)}, from .worktreeinclude.",
            "Take that out of those commits, as with `git rebase -i`, and merge again.",
        )


def _unchanged(plan: MergePlan) -> MergePlan | None:
    """Plan again, since the target may have been checked out or left, unless a tip has moved."""
    now = plan_merge(plan.project, plan.bead.id, plan.into)
    return now if (now.tip, now.head) == (plan.tip, plan.head) else None


def _begun(plan: MergePlan) -> Merged | None:
    """Find this same merge, if it was checked and then cut short."""
    merge = merges.latest(plan.project, plan.bead.id, plan.into)
    is_same = merge and not merge.done and (merge.onto, merge.head) == (plan.tip, plan.head)
    return merge if merge and is_same and commit_of(plan.project.root, merge.merged) else None


def _begin(plan: MergePlan, commit: str) -> Merged:
    """Take the way back, and record the merge."""
    project = plan.project
    taken = checkpoint_worktree(project, plan.checkout or project.root, trigger="before-merge")
    where = ["-C", str(plan.checkout)] if plan.checkout not in (None, project.root) else []
    scope = [] if plan.checkout else ["--project"]
    undo = shlex.join(["gemba", *where, "rollback", taken.id, *scope, "--head"])
    merge = Merged(plan.bead.id, plan.into, plan.tip, plan.head, commit, taken.id, undo)
    merges.record(project, merge)
    return merge


def _update_files(plan: MergePlan, commit: str, *, dry_run: bool = False) -> None:
    if plan.checkout:
        # The beads are those in the main checkout, whatever a branch has done to its copy.
        beads = [os.path.relpath(plan.project.beads / "issues.jsonl", plan.checkout)]
        update_checkout(
            plan.project, plan.checkout, plan.tip, commit, spared=beads, dry_run=dry_run
        )


def _notes(plan: MergePlan, commit: str) -> list[str]:
    project, notes = plan.project, []
    if not load_settings(project).verify.command:
        notes.append("Nothing was checked: verify.command is not set.")
    own = evidence.flags_among(evidence.evidence_for(project, plan.bead.id))
    if own or evidence.landed_flags(project, plan.bead.id):
        notes.append(f"The work has flags:  gemba evidence {plan.bead.id}")
    if plan.checkout and (moved := moved_submodules(project.root, plan.tip, commit)):
        update = git_command(plan.checkout, "submodule", "update", "--init", "--recursive")
        notes.append(f"It moves the submodule {listed(moved)}. To follow:  {update}")
    return notes


def describe(outcome: dict[str, Any]) -> str:
    what = "is already in" if outcome["already"] else "is merged into"
    lines = [f"{outcome['branch']} {what} {outcome['into']}, at {outcome['commit'][:10]}."]
    undo = [f"To undo:  {outcome['undo']}"] if outcome["undo"] else []
    return "\n".join([*lines, *outcome["notes"], *undo])
