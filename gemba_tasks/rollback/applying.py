"""Carrying out a confirmed plan from its journal, forwards or backwards, any number of times."""

import os
from contextlib import suppress

from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.repos import Repo, find_repo
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.staged import write_staged
from gemba_tasks.checkpoints.trees import Difference
from gemba_tasks.checkpoints.writer import write_files
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.restores import Move, Plan
from gemba_tasks.rollback.commits import move_head
from gemba_tasks.rollback.locking import lock_indexes, repo_at, unlock_indexes


class Undone(GembaError):
    """The restore failed, and everything is as it was before."""


def hold_indexes(project: Project, plan: Plan) -> None:
    """A killed restore leaves its locks, so git cannot commit the mixture meanwhile."""
    for move in plan.moves:
        lock_indexes(find_repo(project, move.path), move.staged)


def release_indexes(project: Project, plan: Plan) -> None:
    for move in plan.moves:
        unlock_indexes(find_repo(project, move.path), move.staged)


def apply_or_undo(
    project: Project, objects: Objects, plan: Plan, beads_before: str | None, *, again: bool
) -> list[str]:
    """Return the paths that someone else wrote meanwhile, which are left as they wrote them."""
    past_files = again
    try:
        surprises = _files(objects, plan, back=False, again=again)
        past_files = True
        _repositories(project, objects, plan, back=False)
        if plan.beads and plan.bead_changes:
            open_beads(project).restore_states(objects.read(plan.beads))
    except Exception as error:
        _files(objects, plan, back=True, again=True)
        if past_files:
            _repositories(project, objects, plan, back=True)
            if beads_before and plan.bead_changes:
                open_beads(project).restore_states(objects.read(beads_before))
        cause = explain(error)
        message = f"the restore failed and was undone: {cause.message}"
        raise Undone("restore_failed", message, cause.fix) from error
    return surprises


def _files(objects: Objects, plan: Plan, *, back: bool, again: bool) -> list[str]:
    surprises = []
    for move in plan.moves:
        steps = [
            Difference(path, old and tuple(old), new and tuple(new))
            for path, old, new in move.steps
        ]
        if back:
            steps = [Difference(path, new, old) for path, old, new in steps]
        move.path.mkdir(parents=True, exist_ok=True)
        private = _goal(objects, move, back).private
        found = write_files(objects, move.path, steps, private, plan.nonce, again=again)
        surprises += [str(move.path / path) for path in found]
    return surprises


def _repositories(project: Project, objects: Objects, plan: Plan, *, back: bool) -> None:
    for move in plan.moves:
        repo, goal = find_repo(project, move.path), _goal(objects, move, back)
        for prefix, paths in move.staged.items():
            if inner := repo_at(repo, prefix):
                write_staged(objects, inner, goal.staged[prefix], paths)
        if move.head and move.new_head:
            old, new = (move.new_head, move.head) if back else (move.head, move.new_head)
            move_head(objects, repo, old, new, goal.commits)
        if not back:
            _reconnect(project, repo, goal)


def _reconnect(project: Project, repo: Repo, goal: Snapshot) -> None:
    """Put back a missing `.git` file whose git folder is still there."""
    pointers = dict(goal.git_files)
    if repo.git_folder and repo.worktree != project.root:
        pointers[""] = f"gitdir: {repo.git_folder}\n"
    for prefix, text in pointers.items():
        folder = repo.worktree / prefix
        leads_to = folder / text.removeprefix("gitdir: ").rstrip("\r\n")
        if folder.resolve() == folder and os.path.isdir(leads_to):
            with suppress(FileExistsError, FileNotFoundError), (folder / ".git").open("xb") as file:
                file.write(os.fsencode(text))


def _goal(objects: Objects, move: Move, back: bool) -> Snapshot:
    return Snapshot.load(objects, move.now if back else move.target)
