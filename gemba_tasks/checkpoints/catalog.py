"""The store's own list of its checkpoints, so that they outlive the ledger.

Each checkpoint is a row in the ledger and a JSON file in `records/`. Only the row is synced, and
`reconcile` makes either from the other.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.objects import Damaged, open_objects
from gemba_tasks.checkpoints.store import FORMAT, Store, open_store, store_folder
from gemba_tasks.core import progress
from gemba_tasks.core.files import sync_path
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger import checkpoints, database
from gemba_tasks.ledger.checkpoints import Checkpoint, Part

_SNAPSHOT = {"files", "facts", "blobs", "staged"}


def add(
    project: Project,
    store: Store,
    parts: Sequence[Part],
    skipped: list[dict[str, str]],
    **facts: str | None,
) -> Checkpoint:
    """Record a checkpoint. Every object that it names must already be synced."""
    with database.transaction(project):
        taken = checkpoints.record(project, parts, skipped, **facts)
        _write(project, store, taken)
    return taken


def remove(project: Project, store: Store, ids: Sequence[str]) -> None:
    """Forget these checkpoints for good, before their objects go."""
    records = store.subfolder("records")
    with database.transaction(project):
        for id_ in ids:
            (records / id_).unlink(missing_ok=True)
            checkpoints.delete(project, id_)
        sync_path(records)


def reconcile(project: Project) -> None:
    """Give the ledger and the store each the checkpoints that only the other lists."""
    if not (store_folder(project) / "format").exists():
        return
    store = open_store(project)
    if store.format < FORMAT and not checkpoints.ids(project):
        _adopt_snapshots(project)
    if _recorded(store) != checkpoints.ids(project):
        with database.transaction(project):
            recorded, known = _recorded(store), checkpoints.list_checkpoints(project)
            for each in known:
                if each.id not in recorded:
                    _write(project, store, each)
            unknown = (_read(project, store, id_) for id_ in recorded - checkpoints.ids(project))
            if found := [each for each in unknown if each]:
                everything = sorted([*known, *found], key=lambda each: each.created_at)
                checkpoints.replace_all(project, everything)
                progress.report(
                    f"Found {count(len(found), 'checkpoint')} that the ledger had lost."
                )
    if store.format < FORMAT:
        store.mark_format()


def _recorded(store: Store) -> set[str]:
    """List the records. A power loss may have left one empty."""
    found = set()
    for entry in os.scandir(store.subfolder("records")):
        with suppress(FileNotFoundError):
            if entry.stat().st_size:
                found.add(entry.name)
    return found


def _write(project: Project, store: Store, checkpoint: Checkpoint) -> None:
    # Paths are relative, so that they hold when the project is moved with its worktrees.
    parts = [(os.path.relpath(place, project.root), *rest) for place, *rest in checkpoint.parts]
    record = json.dumps(vars(checkpoint) | {"parts": parts})
    (store.subfolder("records") / checkpoint.id).write_text(record)


def _read(project: Project, store: Store, id_: str) -> Checkpoint | None:
    try:
        record = json.loads((store.folder / "records" / id_).read_bytes())
        parts = [
            Part(Path(os.path.normpath(project.root / place)), *rest)
            for place, *rest in record["parts"]
        ]
        return database.build(Checkpoint, record, id=id_, parts=parts)
    except ValueError, KeyError, TypeError:
        return None


def _adopt_snapshots(project: Project) -> None:
    """Label every snapshot in a store of format 1, whose only index was a ledger that is lost."""
    with open_objects(project) as objects, database.transaction(project):
        if checkpoints.ids(project):
            return
        store, found = objects.store, []
        size = len(objects.read(trees.write_tree(objects, _shape(objects.name(b"")))))
        listing = store.git.run("cat-file", "--batch-all-objects", "--batch-check").decode()
        for oid, *facts in map(str.split, listing.splitlines()):
            with suppress(Damaged):
                if (
                    facts == ["tree", str(size)]
                    and trees.read_tree(objects, oid).keys() == _SNAPSHOT
                ):
                    found.append(oid)
        for number, oid in enumerate(found, 1):
            part = Part(store.folder / "unknown-worktree", oid, None, None)
            label = f"recovered-{number}"
            add(project, store, [part], [], trigger="recovered", scope="worktree", label=label)


def _shape(oid: str) -> dict[str, trees.Entry]:
    return {name: (trees.FILE if name == "facts" else trees.FOLDER, oid) for name in _SNAPSHOT}
