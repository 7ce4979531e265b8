"""What changed between two checkpoints."""

import os
from contextlib import suppress
from pathlib import Path

from gemba_tasks.checkpoints.objects import Damaged, Objects, open_objects
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.trees import (
    Difference,
    Entry,
    Lookup,
    edit_tree,
    file_differences,
    is_under,
)
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.checkpoints import Checkpoint, find_checkpoint, list_checkpoints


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
    pair = _files(objects, older), _files(objects, newer)
    changed = file_differences(objects, *pair)
    before = _for_git(objects, pair[0], {each.path: each.before for each in changed})
    after = _for_git(objects, pair[1], {each.path: each.after for each in changed})
    patch = objects.store.git.run(*options, *asked, before, after)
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


def versions(project: Project, worktree: Path, path: str) -> dict[str, str]:
    """Find the checkpoints of a worktree in which `path` differs from the one before.

    Each id comes with what happened to it: `create`, `modify` or `delete`.
    """
    found, last = {}, None
    with open_objects(project) as objects:
        for each in reversed(list_checkpoints(project)):
            with suppress(Damaged):
                if part := each.part(worktree):
                    snapshot = Snapshot.load(objects, part.snapshot)
                    entry = Lookup(objects, snapshot.files).get(path)
                    if entry != last and not is_under(path, snapshot.skipped):
                        found[each.id], last = Difference(path, last, entry).action, entry
    return found


def _for_git(objects: Objects, tree: str, entries: dict[str, Entry | None]) -> str:
    """Put a binary stand-in for each of these files that is in pieces, which git cannot read."""
    large = {path: e for path, e in entries.items() if e and objects.store.recipe(e[1])}
    stand_ins = {
        path: (mode, objects.add(f"\0{oid}".encode())) for path, (mode, oid) in large.items()
    }
    tree = edit_tree(objects, tree, stand_ins) or tree
    if stand_ins:
        objects.flush()
    return tree
