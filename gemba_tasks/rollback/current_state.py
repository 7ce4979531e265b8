"""A worktree as it is, set against a target: once for a plan, and again to confirm it."""

import hashlib
import json
from dataclasses import replace

from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints.inotify import stop_watching
from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.scan_cache import erase_memory, memory_path
from gemba_tasks.checkpoints.scanner import scan, size_limit
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.trees import is_under
from gemba_tasks.core.project import Project
from gemba_tasks.rollback.changes import BEADS, Changes, Limits, find_changes


def snapshot_now(project: Project, objects: Objects, repo: Repo) -> str:
    """A full scan. A worktree that has been deleted counts as an empty one."""
    if repo.worktree.is_dir():
        return scan(project, objects, repo)
    with objects.store.scratch() as empty:
        try:
            return scan(project, objects, replace(repo, worktree=empty))
        finally:
            stop_watching(empty)
            erase_memory(memory_path(objects.store, empty))


def changes_to(
    project: Project, objects: Objects, repo: Repo, now: str, target: str, paths: list[str]
) -> Changes:
    limits = Limits(paths, size_limit(project), owns_beads=repo.worktree == project.root)
    snapshots = Snapshot.load(objects, now), Snapshot.load(objects, target)
    return find_changes(objects, repo.worktree, *snapshots, limits)


def digest_of(changes: Changes) -> str:
    files = [step for step in changes.files if not is_under(step.path, {BEADS})]
    return hashlib.sha256(json.dumps([files, changes.staged]).encode()).hexdigest()


def bead_changes(project: Project, objects: Objects, saved: str | None) -> list[list[str]]:
    """The id, status now and status then of each bead that differs from the saved blob."""
    found = open_beads(project).state_changes(objects.read(saved)) if saved else []
    return [list(change) for change in found]
