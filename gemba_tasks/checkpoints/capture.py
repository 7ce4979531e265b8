"""Taking checkpoints."""

import json
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints import catalog
from gemba_tasks.checkpoints.health import healing
from gemba_tasks.checkpoints.inotify import is_watched, stop_watching, watch_of
from gemba_tasks.checkpoints.objects import Objects, open_objects
from gemba_tasks.checkpoints.refs import Refs
from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.checkpoints.retention import tidy_soon
from gemba_tasks.checkpoints.scan_cache import cache_path, erase_cache
from gemba_tasks.checkpoints.scanner import lock_worktrees, scan
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.store import holders_path, last_holders, open_store
from gemba_tasks.checkpoints.trees import Lookup
from gemba_tasks.core.errors import GembaError, Refused, UsageError, explain
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line, printable
from gemba_tasks.ledger.checkpoints import AUTO, Checkpoint, Part, latest_of, latest_refs
from gemba_tasks.ledger.sessions import live_sessions
from gemba_tasks.scm.git import GitError
from gemba_tasks.scm.layout import linked_worktrees
from gemba_tasks.scm.worktrees import bead_worktrees

# Only these trust change notifications. Every other checkpoint looks at every file.
_FREQUENT = ("turn", "dispatch")
MAX_LABEL = 200
_DATABASES = ("embeddeddolt", "dolt", "beads.db")


def checkpoint_worktree(
    project: Project,
    worktree: Path,
    *,
    trigger: str,
    label: str | None = None,
    session_id: str | None = None,
) -> Checkpoint:
    """Checkpoint one worktree. The main checkout's comes with the branches, tags and stash."""
    facts = {"trigger": trigger, "label": _checked(label), "session_id": session_id}

    def take(objects: Objects) -> Checkpoint:
        part = capture_part(project, objects, worktree, full=trigger not in _FREQUENT)
        is_whole = part.worktree == project.root and trigger not in _FREQUENT
        refs, missed = capture_refs(project, objects, [part]) if is_whole else (None, [])
        return record(project, objects, [part], missed, scope="worktree", refs=refs, **facts)

    return _with_store(project, take)


def checkpoint_main(project: Project, trigger: str) -> tuple[Checkpoint | None, str | None]:
    """Checkpoint the main checkout, unless its last checkpoint is the same.

    Returns the new checkpoint, and the mark of the scan, after which its watch reports changes.
    """

    def take(objects: Objects) -> tuple[Checkpoint | None, str | None]:
        repo = find_repo(project, project.root)
        with lock_worktrees(objects.store, [project.root]):
            part = Part(project.root, scan(project, objects, repo, full=False), *repo.head())
            mark = watch_of(project.root).mark
        refs, missed = capture_refs(project, objects, [part])
        last = latest_of(project, project.root)
        if last and (last.part(project.root), last.refs) == (part, refs):
            return None, mark
        # A dispatch does not wait for `bd export`.
        beads, unread = capture_beads(project, objects) if trigger == AUTO else (None, [])
        facts = {"trigger": trigger, "scope": "worktree", "refs": refs, "beads": beads}
        return record(project, objects, [part], missed + unread, **facts), mark

    return _with_store(project, take)


def checkpoint_project(project: Project, *, trigger: str, label: str | None = None) -> Checkpoint:
    """Checkpoint the main checkout, every bead worktree, the refs and the beads."""
    label = _checked(label)
    worktrees = project_worktrees(project)
    with suppress(GembaError):  # A container that does not answer must not cost the files.
        sync_branches(project, worktrees)

    def take(objects: Objects) -> Checkpoint:
        parts, missed = [capture_part(project, objects, project.root)], []
        for worktree in worktrees[1:]:
            in_use = is_watched(worktree)
            try:
                parts.append(capture_part(project, objects, worktree))
            except GembaError, OSError:
                if worktree.is_dir():
                    raise
                missed.append({"path": str(worktree), "reason": "removed while it was being read"})
            if not in_use:  # Watches are scarce, and this one has no turns to come.
                with lock_worktrees(objects.store, [worktree]):
                    stop_watching(worktree)
        beads, unread = capture_beads(project, objects)
        refs, unsaved = capture_refs(project, objects, parts)
        facts = {"trigger": trigger, "label": label, "beads": beads, "refs": refs}
        return record(project, objects, parts, missed + unread + unsaved, scope="project", **facts)

    return _with_store(project, take)


def warm_worktree(project: Project, worktree: Path) -> None:
    """Scan without a record, so that the first checkpoint there is a quick one."""
    _with_store(project, lambda objects: capture_part(project, objects, worktree))


def worktree_moved(project: Project, old: Path, new: Path) -> None:
    """Carry what is known of a worktree to its new place."""
    store, old, new = open_store(project), old.resolve(), new.resolve()
    with (
        store.lock(Lock.STORE_OBJECTS, shared=True),
        lock_worktrees(store, [old, new]),
        suppress(FileNotFoundError),
    ):
        erase_cache(cache_path(store, new))
        stop_watching(new)
        cache_path(store, old).replace(cache_path(store, new))
        stop_watching(old, moved_to=new)


def forget_worktree(project: Project, worktree: Path) -> None:
    """Drop a worktree's watches and what its scans remember. Its checkpoints stay."""
    store, worktree = open_store(project), worktree.resolve()
    with lock_worktrees(store, [worktree]):
        stop_watching(worktree)
        erase_cache(cache_path(store, worktree))


def project_worktrees(project: Project) -> list[Path]:
    others = bead_worktrees(project) if linked_worktrees(project) else []
    return [project.root, *(path.resolve() for path in others if path.is_dir())]


def capture_part(project: Project, objects: Objects, worktree: Path, *, full: bool = True) -> Part:
    if not worktree.is_dir():
        raise Refused(
            "no_worktree",
            f"{worktree} is gone, so there is nothing to save.",
            "See its earlier checkpoints:  gemba checkpoint list",
        )
    repo = find_repo(project, worktree.resolve())
    with lock_worktrees(objects.store, [repo.worktree]), ThreadPoolExecutor(1) as pool:
        head = pool.submit(copy_context().run, repo.head)
        return Part(repo.worktree, scan(project, objects, repo, full=full), *head.result())


def capture_beads(project: Project, objects: Objects) -> tuple[str | None, list[dict[str, str]]]:
    """Save the beads, and return their blob. If they cannot be read, list that as skipped."""
    if not project.beads.is_dir():
        return None, []
    try:
        states = open_beads(project).snapshot()
    except GembaError as error:
        return None, [{"path": ".beads", "reason": f"the beads' states: {error.message}"}]
    oid = objects.add(states)
    objects.flush()
    return oid, []


def capture_refs(
    project: Project, objects: Objects, parts: Sequence[Part]
) -> tuple[str | None, list[dict[str, str]]]:
    """Save the refs with their history, and return their blob. A broken repository is listed."""
    repo = find_repo(project, project.root)
    if not repo.common:
        return None, []
    try:
        refs = Refs.read(repo, (part.head for part in parts if not part.branch))
        return refs.save(objects, repo, latest_refs(project)), []
    except (GitError, OSError) as error:
        cause = one_line(explain(error).message, 300)
        return None, [{"path": ".git", "reason": f"the branches, tags and stash: {cause}"}]


def record(
    project: Project,
    objects: Objects,
    parts: Sequence[Part],
    missed: list[dict[str, str]],
    **facts: str | None,
) -> Checkpoint:
    """Record a checkpoint of parts whose objects are synced, with all that it skipped."""
    snapshots = {part.worktree: Snapshot.load(objects, part.snapshot) for part in parts}
    skipped = [
        {"path": path or ".", "reason": reason, "worktree": str(worktree)}
        for worktree, snapshot in snapshots.items()
        for path, reason in snapshot.skipped.items()
    ]
    taken = catalog.add(project, objects.store, parts, skipped + missed, **facts)
    if project.root in snapshots and taken.trigger not in _FREQUENT:
        _note_holder(project, Lookup(objects, snapshots[project.root].files), taken)
    return taken


def _note_holder(project: Project, files: Lookup, taken: Checkpoint) -> None:
    """Remember which of the beads' and settings' files this checkpoint has, should they vanish."""
    beads = os.path.relpath(project.beads, project.root)
    config = os.path.relpath(project.config, project.root)
    plain = (f"{beads}/issues.jsonl", f"{config}/config.toml", f"{config}/agents.toml")
    held = [path for path in plain if files.get(path)]
    if taken.beads:
        held += [f"{beads}/{name}" for name in _DATABASES if (project.beads / name).exists()]
    if held:
        holders = last_holders(project) | dict.fromkeys(held, taken.id)
        write_atomically(holders_path(project), json.dumps(holders).encode())


def _with_store[T](project: Project, work: Callable[[Objects], T]) -> T:
    """Add to the store, healing it first if it is damaged, and have it tidied afterwards."""

    def attempt() -> T:
        with open_objects(project) as objects:
            result = work(objects)
        tidy_soon(project, objects)
        return result

    return healing(project, attempt)


def _checked(label: str | None) -> str | None:
    if label is None:
        return None
    label = label.strip()
    plain = label.isprintable() and printable(label) == label
    if not plain or not 0 < len(label) <= MAX_LABEL or label.lower() == "undo":
        raise UsageError(
            "bad_label",
            f'a label is one line of 1 to {MAX_LABEL} characters, and not "undo".',
            "For example:  gemba checkpoint create --label before-upgrade",
        )
    return label


def sync_branches(project: Project, worktrees: Collection[Path]) -> None:
    """Bring in what agents in containers have committed or staged in these worktrees."""
    for session in live_sessions(project):
        if session.worktree in worktrees:
            backend_of(session).sync_branch(session)
