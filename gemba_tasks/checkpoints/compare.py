"""What changed between two checkpoints."""

import os
from pathlib import Path

from gemba_tasks.checkpoints.objects import Objects, open_objects
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.trees import file_differences
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.checkpoints import Checkpoint, find_checkpoint


def changed_files(project: Project, older_id: str, newer_id: str) -> list[dict[str, str]]:
    """List each changed file's `path` and `action`: `create`, `modify` or `delete`."""
    with open_objects(project) as objects:
        return changes_between(objects, *_snapshots(project, older_id, newer_id))


def diff_text(project: Project, older_id: str, newer_id: str) -> str:
    with open_objects(project) as objects:
        return patch_between(objects, *_snapshots(project, older_id, newer_id))


def changes_between(objects: Objects, older: str, newer: str) -> list[dict[str, str]]:
    found = file_differences(objects, _files(objects, older), _files(objects, newer))
    return [{"path": each.path, "action": each.action} for each in found]


def patch_between(objects: Objects, older: str, newer: str) -> str:
    asked = ("-c", "core.quotePath=false", "-c", "core.bigFileThreshold=8m", "diff-tree", "-p")
    options = ("-c", f"core.attributesFile={os.devnull}")
    patch = objects.store.git.run(*options, *asked, _files(objects, older), _files(objects, newer))
    return patch.decode(errors="replace")


def snapshot_pair(older: Checkpoint, newer: Checkpoint, wanted: Path | None) -> tuple[str, str]:
    """Pick the two snapshots of one worktree, `wanted` if both hold it; or each one's first."""
    for worktree in [wanted, *(part.worktree for part in newer.parts)]:
        if worktree and (old := older.part(worktree)) and (new := newer.part(worktree)):
            return old.snapshot, new.snapshot
    return older.parts[0].snapshot, newer.parts[0].snapshot


def _snapshots(project: Project, older: str, newer: str) -> tuple[str, str]:
    return snapshot_pair(find_checkpoint(project, older), find_checkpoint(project, newer), None)


def _files(objects: Objects, snapshot: str) -> str:
    return Snapshot.load(objects, snapshot).files
