"""Removing finished worktrees and merged branches, and nothing that is found nowhere else."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gemba_tasks.checkpoints.capture import forget_worktree
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.epics import running_epics
from gemba_tasks.ledger.sessions import (
    Session,
    claim_lock,
    latest_in_worktree,
    live_beads,
    sessions_of_epic,
)
from gemba_tasks.ledger.worktrees import forget_setup, provided_files
from gemba_tasks.scm import submodules
from gemba_tasks.scm.branches import bead_branch, default_branch, epic_branch
from gemba_tasks.scm.epic_branches import branch_tips
from gemba_tasks.scm.git import git, is_ancestor
from gemba_tasks.scm.merges import holds_work_of
from gemba_tasks.scm.worktrees import Worktree, all_checkouts, list_worktrees, remove_worktree
from gemba_tasks.worktrees import workspace
from gemba_tasks.worktrees.ahead import discard_all
from gemba_tasks.worktrees.by_products import first_unique
from gemba_tasks.worktrees.check_checkout import remove_check_checkout
from gemba_tasks.worktrees.checkout import Checkout
from gemba_tasks.worktrees.spares import remove_spares

_IGNORED = ("ls-files", "-z", "--others", "--exclude-standard", "--ignored", "--directory")


@dataclass(frozen=True)
class Finding:
    path: Path
    reason: str | None
    """Why it is kept."""


class _Keep(Exception):
    """The reason why a worktree stays."""


def clean(project: Project, *, dry_run: bool, discard_ignored: bool) -> list[Finding]:
    """Remove each worktree that a session has used and that holds nothing of its own."""
    findings = [
        _remove_if_safe(session, worktree, dry_run=dry_run, discard_ignored=discard_ignored)
        for worktree in list_worktrees(project)
        if (session := latest_in_worktree(project, worktree.path))
    ]
    if not dry_run:
        own = (*remove_spares(project), *discard_all(project), remove_check_checkout(project))
        findings += [Finding(path, None) for path in own if path]
    return findings


def remove_landed(session: Session) -> None:
    """Remove an ended session's worktree as `clean` would, or say why it stays."""
    for worktree in list_worktrees(session.project):
        if worktree.path == session.worktree:
            found = _remove_if_safe(session, worktree, dry_run=False, discard_ignored=False)
            if found.reason:
                progress.report(f"Keeping {found.path}: {found.reason}")


def merged_branches(project: Project, leaving: list[Path]) -> dict[str, str]:
    """Return the bead and epic branches, with their tips, whose work the default branch has.

    Those of a live session or a running epic are left out, and so are those that are checked out,
    unless in a worktree that is `leaving`.
    """
    if not (tips := branch_tips(project)):
        return {}
    running = [epic.id for epic in running_epics(project)]
    beads = [each.bead for epic in running for each in sessions_of_epic(project, epic)]
    in_use = {each.branch for each in all_checkouts(project) if each.path not in leaving}
    in_use |= {*map(epic_branch, running), *map(bead_branch, [*beads, *live_beads(project)])}
    default = default_branch(project)
    merged: dict[str, str] = {}
    # Epics first: when one is squashed, only its own branch shows that its beads are in.
    for branch, tip in sorted(tips.items(), reverse=True):
        epics = (commit for name, commit in merged.items() if name.startswith("epic/"))
        in_an_epic = any(is_ancestor(project.root, tip, each) for each in epics)
        if in_an_epic or holds_work_of(project.root, default, tip):
            merged[branch] = tip
    return {name: merged[name] for name in sorted(merged.keys() - in_use - {default})}


def delete_branches(project: Project, tips: dict[str, str]) -> None:
    """Delete each branch, provided that it has not moved from its tip."""
    for branch, tip in tips.items():
        git(project.root, "update-ref", "-d", f"refs/heads/{branch}", tip)


def _remove_if_safe(
    session: Session, worktree: Worktree, *, dry_run: bool, discard_ignored: bool
) -> Finding:
    project = session.project
    with claim_lock(project, session.bead):
        try:
            _require_nothing_unique(session, worktree, discard_ignored)
            if not dry_run:
                forget_worktree(project, worktree.path)
                remove_worktree(project, worktree.path)
                forget_setup(project, worktree.path)
        except _Keep as reason:
            return Finding(worktree.path, str(reason))
        except (GembaError, OSError) as error:  # One that cannot be read must not stop the rest.
            return Finding(worktree.path, explain(error).message)
    return Finding(worktree.path, None)


def _require_nothing_unique(session: Session, worktree: Worktree, discard_ignored: bool) -> None:
    project, path = session.project, worktree.path
    if session.bead in live_beads(project):
        raise _Keep("its session is live")
    if worktree.locked:
        raise _Keep("it is locked")
    reachable = ("for-each-ref", "--count=1", f"--contains={worktree.head}")
    if not worktree.branch and not git(project.root, *reachable):
        raise _Keep("it has commits that are on no branch")
    if not path.is_dir():
        return
    if not (path / ".git").is_file():
        raise _Keep("git no longer knows it as a worktree")
    checkout = Checkout(project, path)
    # A filter can tell whether a file has changed only where it may run.
    confined = checkout.has_own_filters and checkout.runs_here
    at_top = checkout.git if confined else partial(workspace.host_git, project, path)
    ignored = _inspect(checkout, at_top, "")
    provided = (provided_files(project, path) or {}).items()
    included = [name for name, signature in provided if signature is None]
    setups = workspace.times_of_commands(project, path)
    if not discard_ignored and (
        name := first_unique(path, project.root, ignored + included, setups)
    ):
        raise _Keep(f"it has ignored files found nowhere else, such as {name} (--discard-ignored)")


def _inspect(checkout: Checkout, ask: Callable[..., str], below: str) -> list[str]:
    """Look for work that git can see, here and in submodules, and list what git ignores."""
    project, top = checkout.project, checkout.folder
    entries = filter(None, ask(*workspace.STATUS).split("\0"))
    status = [f"{entry[:3]}{os.path.join(below, entry[3:])}" for entry in entries]
    if dirty := workspace.work_in(project, top, status):
        raise _Keep(f"it has uncommitted work, such as {dirty[0]}")
    ignored = [os.path.join(below, name) for name in ask(*_IGNORED).split("\0") if name]
    for entry in filter(None, ask("ls-files", "-z", "-v", "--stage").split("\0")):
        path = os.path.join(below, entry.partition("\t")[2])
        if entry[2:8] == "160000" and (top / path).is_dir() and any((top / path).iterdir()):
            ignored += _inspect_submodule(checkout, path)
        elif (entry[0].islower() or entry[0] == "S") and (top / path).is_file():
            raise _Keep(f"git was told to overlook changes to {path}")
    return ignored


def _inspect_submodule(checkout: Checkout, path: str) -> list[str]:
    source = submodules.source_of(checkout.project, path)
    if not source or not submodules.is_populated(checkout.folder, path):
        raise _Keep(f"the project has no copy of what is in {path}")
    if checkout.is_a_containers:
        raise _Keep(f"a container wrote its submodule {path}, so git may not look in it here")
    ask = partial(checkout.git, "-C", path)
    tips = ask(
        "rev-list", "--no-walk", "HEAD", "--branches", "--tags", "--glob=refs/stas[h]"
    ).split()
    if not submodules.are_saved(source, tips):
        raise _Keep(f"its submodule {path} has commits that exist nowhere else")
    return _inspect(checkout, ask, path)
