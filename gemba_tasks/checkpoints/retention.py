"""Thinning old checkpoints, and freeing what only they held."""

import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gemba_tasks.checkpoints import packs
from gemba_tasks.checkpoints.objects import open_objects, sizes_of
from gemba_tasks.checkpoints.scan_cache import base_tree_path, cached_snapshots
from gemba_tasks.checkpoints.store import Store
from gemba_tasks.checkpoints.times import local
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger import audit, checkpoints, database, restores
from gemba_tasks.ledger.checkpoints import Checkpoint, list_checkpoints

DAY = 86400
KEEP_ALL_DAYS = 2
UNDO_DAYS = 30
# Up to this many days old, the last checkpoint of each such period stays.
_THINNING = ((7, "%Y-%m-%d %H%z"), (60, "%Y-%m-%d"), (365, "%G-%V"), (float("inf"), "%Y-%m"))


def prune(project: Project, *, dry_run: bool = False, thorough: bool = True) -> dict[str, Any]:
    """Drop expired checkpoints and free their space. With `thorough`, repack in any case."""
    now = time.time()
    with open_objects(project, alone=not dry_run) as objects:
        known, store = list_checkpoints(project), objects.store
        dropped = [each.id for each in expired(known, _pinned(project, now), now)]
        if not dry_run:
            with database.transaction(project):
                _delete(project, dropped)
            roots = _roots(project) | set(cached_snapshots(store))
            if dropped or thorough:
                base_tree_path(store).unlink(missing_ok=True)
                packs.keep_only(store, sizes_of(store.git, roots))
            shutil.rmtree(store.subfolder("scratch"))  # Left by killed processes.
            (store.folder / "pruned").touch()
    return {"dropped": dropped, "kept": len(known) - len(dropped)}


def tidy_soon(project: Project, store: Store) -> None:
    """Merge packs off the caller's path, since each one slows git a little."""
    if len(packs.own_packs(store)) > packs.MANY_PACKS:
        threading.Thread(target=_tidy, args=[project, store], name="checkpoint packs").start()


def _tidy(project: Project, store: Store) -> None:
    # A failure, such as a full disk, leaves the store as it was.
    with suppress(GembaError, OSError), store.lock(Lock.STORE_TIDY, wait=False) as held:
        if not held or len(packs.own_packs(store)) <= packs.MANY_PACKS:
            return
        with store.lock(Lock.STORE_OBJECTS, shared=True):
            packs.merge_small_packs(store)
        # The nightly run prunes. This is for a project that has none.
        last = store.folder / ("pruned" if (store.folder / "pruned").exists() else "format")
        if time.time() - last.stat().st_mtime > KEEP_ALL_DAYS * DAY:
            prune(project, thorough=False)


def expired(newest_first: Sequence[Checkpoint], pinned: set[str], now: float) -> list[Checkpoint]:
    """Choose the checkpoints to drop. Each worktree's are thinned on their own."""
    seen: set[tuple[object, ...]] = set()
    dropped = []
    for each in newest_first:
        days = (now - each.created_at) / DAY
        period = next(form for limit, form in _THINNING if days <= limit)
        slots = {
            (each.scope, p.worktree, local(each.created_at).strftime(period)) for p in each.parts
        }
        if days > KEEP_ALL_DAYS and slots <= seen and not each.label and each.id not in pinned:
            dropped.append(each)
        seen |= slots
    return dropped


def _pinned(project: Project, now: float) -> set[str]:
    """Find the checkpoints of live sessions, and the way back from recent restores."""
    return checkpoints.of_live_sessions(project) | {
        each.undo_checkpoint
        for each in restores.in_state(project, "applying", "done", "failed", "undone")
        if each.undo_checkpoint
        and (each.state == "applying" or (each.started_at or 0) > now - UNDO_DAYS * DAY)
    }


def _delete(project: Project, ids: list[str]) -> None:
    for id_ in ids:
        checkpoints.delete(project, id_)
    restores.delete_expired_plans(project)
    if ids:
        outcome = f"dropped {count(len(ids), 'checkpoint')}"
        audit.record(project, "checkpoint prune", asked="retention", outcome=outcome)


def _roots(project: Project) -> set[str]:
    roots = [
        oid
        for each in list_checkpoints(project)
        for oid in (each.beads, *(p.snapshot for p in each.parts))
    ]
    for restore in restores.in_state(project, "planned", "applying"):
        moves = restore.plan.moves
        roots += [restore.plan.beads, *(oid for move in moves for oid in (move.now, move.target))]
    return set(filter(None, roots))
