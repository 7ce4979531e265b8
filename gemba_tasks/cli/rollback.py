"""`gemba rollback`: show a plan, or confirm one."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.hosts.remote_calls import call_at_worktree
from gemba_tasks.ledger import placements
from gemba_tasks.rollback.wording import (
    changes_anything,
    check_length,
    describe_plan,
    describe_result,
)


def rollback(
    *target: str,
    session: str | None = None,
    whole_project: Annotated[bool, Parameter(name="--project")] = False,
    path: list[str] | None = None,
    head: bool = False,
    turns: int | None = None,
    epic: str | None = None,
    confirm: str | None = None,
) -> None:
    """Show the plan to restore a target. Nothing changes until it is confirmed.

    Parameters
    ----------
    target
        A checkpoint id or label, a commit, undo, or a time such as "yesterday 14:00".
    session
        Restore this session's worktree, not the one you are in.
    whole_project
        Restore the main checkout, every bead worktree, the beads' states and the branches.
    path
        Restore only this file or folder. May be given more than once.
    head
        Move the branch back too, or with --project each one, unless that drops a pushed commit.
    turns
        With --session: take back that many turns, with their files and commits.
    epic
        Take back this epic's branch and beads, and leave all other work as it is.
    confirm
        Carry out the plan that has this nonce.
    """
    check_length(" ".join(target))
    project = context.project()
    if confirm is not None:
        if target or path or head or epic or turns is not None:
            fix = f"Confirm it as it was planned:  gemba rollback --confirm {confirm}"
            raise UsageError("usage", "a nonce already says what to restore.", fix)
        return _confirm(project, confirm)
    from gemba_tasks.checkpoints.repos import worktree_at
    from gemba_tasks.ledger.sessions import find_session

    here = worktree_at(project, context.folder())
    is_here = session and path and not placements.of_session(project, session)
    root = find_session(project, str(session)).worktree if is_here else here
    paths = [from_root(each, project.root if whole_project else root) for each in path or ()]
    plan = call_at_worktree(
        project,
        "rollback",
        {"project": str(project.root), "worktree": str(here), "target": " ".join(target) or None}
        | {"session": session, "whole_project": whole_project}
        | {"paths": paths, "head": head, "turns": turns, "epic": epic},
    )
    how = f"Nothing has changed. To restore, by {plan['expires_at'][11:16]}:"
    how = f"\n\n{how}  gemba rollback --confirm {plan['nonce']}" if changes_anything(plan) else ""
    output.show(plan, lambda: describe_plan(plan) + how)
    if how and output.interactive():
        if _ask("\nOr type restore to go on: ") != "restore":
            raise Refused("not_confirmed", "nothing was restored.")
        _confirm(project, plan["nonce"])
    return None


def _confirm(project: Project, nonce: str) -> None:
    result = call_at_worktree(project, "rollback", {"project": str(project.root), "confirm": nonce})
    output.show(result, lambda: describe_result(result))


def _ask(question: str) -> str:
    try:
        return input(question).strip().lower()
    except EOFError:
        return ""


def from_root(path: str, root: Path) -> str:
    """Name a path from the worktree's root. It is given from where the user stands, if inside."""
    start = context.folder() if context.folder().is_relative_to(root) else root
    full = Path(os.path.normpath(start / path))
    # Only the way to the worktree may be a symlink; what is inside it is named as it is.
    top = next((each for each in reversed([full, *full.parents]) if each.resolve() == root), root)
    return str(full.relative_to(top) if full.is_relative_to(top) else full)
