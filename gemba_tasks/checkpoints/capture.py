"""Taking checkpoints."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints.inotify import is_watched, stop_watching
from gemba_tasks.checkpoints.objects import Objects, open_objects
from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.checkpoints.retention import tidy_soon
from gemba_tasks.checkpoints.scan_cache import cache_path, erase_cache
from gemba_tasks.checkpoints.scanner import lock_worktrees, scan
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.core.errors import GembaError, Refused, UsageError
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import printable
from gemba_tasks.ledger.checkpoints import Checkpoint, Part, record
from gemba_tasks.scm.layout import linked_worktrees
from gemba_tasks.scm.worktrees import bead_worktrees

# Only these trust change notifications. Every other checkpoint looks at every file.
_FREQUENT = ("turn", "dispatch")
MAX_LABEL = 200


def checkpoint_worktree(
    project: Project,
    worktree: Path,
    *,
    trigger: str,
    label: str | None = None,
    session_id: str | None = None,
) -> Checkpoint:
    label = _checked(label)
    with open_objects(project) as objects:
        parts = [capture_part(project, objects, worktree, full=trigger not in _FREQUENT)]
        facts = {"trigger": trigger, "label": label, "session_id": session_id}
        taken = record(project, parts, skipped_in(objects, parts), scope="worktree", **facts)
    tidy_soon(project, objects.store)
    return taken


def checkpoint_project(project: Project, *, trigger: str, label: str | None = None) -> Checkpoint:
    """Checkpoint the main checkout, every bead worktree, and the beads."""
    label = _checked(label)
    worktrees = project_worktrees(project)
    with suppress(GembaError):  # A container that does not answer must not cost the files.
        sync_branches(project, worktrees)
    with open_objects(project) as objects:
        parts, missed = [capture_part(project, objects, project.root)], []
        for worktree in worktrees[1:]:
            in_use = is_watched(worktree)
            try:
                parts.append(capture_part(project, objects, worktree))
            except (GembaError, OSError):
                if worktree.is_dir():
                    raise
                missed.append({"path": str(worktree), "reason": "removed while it was being read"})
            if not in_use:  # Watches are scarce, and this one has no turns to come.
                with lock_worktrees(objects.store, [worktree]):
                    stop_watching(worktree)
        beads, unread = capture_beads(project, objects)
        skipped = skipped_in(objects, parts) + missed + unread
        facts = {"trigger": trigger, "label": label, "beads": beads}
        taken = record(project, parts, skipped, scope="project", **facts)
    tidy_soon(project, objects.store)
    return taken


def warm_worktree(project: Project, worktree: Path) -> None:
    """Scan without a record, so that the first checkpoint there is a quick one."""
    with open_objects(project) as objects:
        capture_part(project, objects, worktree)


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
    with lock_worktrees(objects.store, [repo.worktree]):
        return Part(repo.worktree, scan(project, objects, repo, full=full), *repo.head())


def capture_beads(project: Project, objects: Objects) -> tuple[str | None, list[dict[str, str]]]:
    """Save the beads, and return their blob. If they cannot be read, list that as skipped."""
    if not (project.root / ".beads").is_dir():
        return None, []
    try:
        states = open_beads(project).snapshot()
    except GembaError as error:
        return None, [{"path": ".beads", "reason": f"the beads' states: {error.message}"}]
    oid = objects.add(states)
    objects.flush()
    return oid, []


def skipped_in(objects: Objects, parts: Sequence[Part]) -> list[dict[str, str]]:
    return [
        {"path": path, "reason": reason, "worktree": str(part.worktree)}
        for part in parts
        for path, reason in Snapshot.load(objects, part.snapshot).skipped.items()
    ]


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
    from gemba_tasks.ledger.sessions import live_sessions

    for session in live_sessions(project):
        if session.worktree in worktrees:
            backend_of(session).sync_branch(session)
