"""Thinning old checkpoints, keeping the store under its cap, and freeing what nothing holds."""

import math
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gemba_tasks.checkpoints import catalog, packs
from gemba_tasks.checkpoints.health import DROP_DAMAGED, healing, verify
from gemba_tasks.checkpoints.objects import Damaged, Objects, open_objects, sizes_of
from gemba_tasks.checkpoints.refs import Refs, reached_by
from gemba_tasks.checkpoints.scan_cache import base_tree_path, cached_snapshots
from gemba_tasks.checkpoints.scanner import checkpoint_settings
from gemba_tasks.checkpoints.store import Store, last_holders
from gemba_tasks.checkpoints.times import local
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import read_plain
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger import audit, checkpoints, restores
from gemba_tasks.ledger.checkpoints import AUTO, Checkpoint, list_checkpoints
from gemba_tasks.scm.git import GitError
from gemba_tasks.scm.layout import find_common_folder

HOUR, DAY = 3600, 86400
KEEP_ALL_DAYS = 2
KEEP_AUTO_HOURS = 2
UNDO_DAYS = 30
BEAD_DAYS = 60
# Up to this many days old, the last checkpoint of each such period stays.
_THINNING = ((7, "%Y-%m-%d %H%z"), (60, "%Y-%m-%d"), (365, "%G-%V"), (math.inf, "%Y-%m"))
_LARGE_CAPTURE_BYTES = 4 * 2**20
_WORTH_REPACKING_BYTES = 50 * 2**20


def prune(
    project: Project, *, dry_run: bool = False, thorough: bool = True, damaged: bool = False
) -> dict[str, Any]:
    """Drop expired checkpoints, then more if the store is over its cap, and free their space.

    Unless it is `thorough`, the store is repacked only once a day, or when it has grown much.
    `damaged` also drops the checkpoints that cannot be healed.
    """
    catalog.reconcile(project)
    lost = [each["id"] for each in verify(project)["damaged"]] if damaged else []
    known, now = list_checkpoints(project), time.time()
    if dry_run:
        dropped = [*lost, *(each.id for each in expired(known, _pinned(project, now), now))]
        return {"dropped": list(dict.fromkeys(dropped)), "kept": len(known) - len(set(dropped))}
    healing(project, partial(_prune, project, lost, thorough))
    kept = checkpoints.ids(project)
    return {"dropped": [each.id for each in known if each.id not in kept], "kept": len(kept)}


def expired(newest_first: Sequence[Checkpoint], pinned: set[str], now: float) -> list[Checkpoint]:
    """Choose the checkpoints to drop: those whose every slot a newer one fills."""
    seen: set[tuple[object, ...]] = set()
    dropped = []
    for each in newest_first:
        age, slots = now - each.created_at, _slots(each, now)
        is_recent = age <= (KEEP_AUTO_HOURS * HOUR if each.trigger == AUTO else KEEP_ALL_DAYS * DAY)
        if slots <= seen and not (is_recent or each.label or each.id in pinned):
            dropped.append(each)
        seen |= slots
    return dropped


def tidy_soon(project: Project, objects: Objects) -> None:
    """Merge packs and thin checkpoints off the caller's path, once enough has been added."""
    many = len(packs.own_packs(objects.store)) > packs.MANY_PACKS
    if many or objects.written > _LARGE_CAPTURE_BYTES:
        threading.Thread(
            target=_tidy, args=[project, objects.store], name="checkpoint packs"
        ).start()


def _tidy(project: Project, store: Store) -> None:
    def merge() -> None:
        with store.lock(Lock.STORE_OBJECTS, shared=True):
            packs.merge_small_packs(store)

    # A failure, such as a full disk, leaves the store as it was.
    with suppress(GembaError, OSError), store.lock(Lock.STORE_TIDY, wait=False) as held:
        if not held:
            return
        size = packs.own_bytes(store)
        # If what must be kept is over the cap already, pruning again at once would free nothing.
        is_over = size > max(_cap(project, size), 1.1 * _size_when_repacked(store))
        if is_over or _age(store, "pruned") > HOUR:
            prune(project, thorough=False)
        if len(packs.own_packs(store)) > packs.MANY_PACKS:
            healing(project, merge)


def _slots(checkpoint: Checkpoint, now: float) -> set[tuple[object, ...]]:
    """Name the periods, one for each worktree, of which this checkpoint could be the last."""
    days, is_auto = (now - checkpoint.created_at) / DAY, checkpoint.trigger == AUTO
    period: object = checkpoint.created_at // 600
    if days > 1 or not is_auto:
        form = next(form for limit, form in _THINNING if days <= limit)
        period = local(checkpoint.created_at).strftime(form)
    parts = checkpoint.parts
    if days > BEAD_DAYS:  # Each bead has a worktree of its own, which would keep one for ever.
        parts = () if checkpoint.session_id else parts[:1]
    return {(checkpoint.scope, is_auto, part.worktree, period) for part in parts}


def _prune(project: Project, lost: list[str], thorough: bool) -> None:
    with open_objects(project, alone=True) as objects:
        store, now = objects.store, time.time()
        pinned = _pinned(project, now)
        old = {each.id for each in expired(list_checkpoints(project), pinned, now)}
        _drop(project, store, old | (set(lost) & checkpoints.ids(project)), "retention")
        restores.delete_expired_plans(project)
        shutil.rmtree(store.subfolder("scratch"))  # Left by killed processes.
        size = packs.own_bytes(store)
        cap = _cap(project, size)
        has_grown = size > min(cap, 1.25 * _size_when_repacked(store) + _WORTH_REPACKING_BYTES)
        if thorough or has_grown or (old and _age(store, "repacked") > 20 * HOUR):
            size = _repack(project, objects)
        if size > cap:
            spare = _expendable(list_checkpoints(project), pinned, project.root, now)
            batch = math.ceil(len(spare) / 8)
            while spare and size > 0.8 * cap:  # With room to grow, so that this is rare.
                _drop(project, store, set(spare[:batch]), "the store's cap")
                spare, size = spare[batch:], _repack(project, objects)
        (store.folder / "pruned").touch()


def _cap(project: Project, size: int) -> int:
    """Return the store's cap in bytes. On a small disk it leaves room for a repack."""
    room = (shutil.disk_usage(project.state).free + size) // 3
    return min(checkpoint_settings(project).max_store_mb * 2**20, room)


def _expendable(
    newest_first: Sequence[Checkpoint], pinned: set[str], main: Path, now: float
) -> list[str]:
    """List what the cap may drop, in order: automatic ones first, and the last hour's last."""
    newest = next((each for each in newest_first if each.part(main)), None)
    spare = [e for e in newest_first if not (e.label or e.id in pinned or e is newest)]
    spare.sort(key=lambda e: (now - e.created_at < HOUR, e.trigger != AUTO, e.created_at))
    return [each.id for each in spare]


def _pinned(project: Project, now: float) -> set[str]:
    """Find live sessions' checkpoints, the way back from recent restores, and vanished settings."""
    pinned = checkpoints.of_live_sessions(project) | set(last_holders(project).values())
    for each in restores.in_state(project, "applying", "done", "failed", "undone"):
        is_recent = each.state == "applying" or (each.started_at or 0) > now - UNDO_DAYS * DAY
        if is_recent and each.undo_checkpoint:
            pinned.add(each.undo_checkpoint)
    return pinned


def _drop(project: Project, store: Store, ids: set[str], why: str) -> None:
    if ids:
        catalog.remove(project, store, sorted(ids))
        outcome = f"dropped {count(len(ids), 'checkpoint')}"
        audit.record(project, "checkpoint prune", asked=why, outcome=outcome)


def _repack(project: Project, objects: Objects) -> int:
    """Free what no checkpoint, plan or scan needs, and return the store's new size."""
    store, known = objects.store, list_checkpoints(project)
    pending = restores.in_state(project, "planned", "applying")
    plans = [each.plan for each in pending]
    refs = {each.refs for each in known} | {e.plan.refs for e in pending if e.state == "applying"}
    roots = {*refs, *(each.beads for each in known), *(plan.beads for plan in plans)}
    roots |= {part.snapshot for each in known for part in each.parts}
    roots |= {oid for plan in plans for move in plan.moves for oid in (move.now, move.target)}
    roots |= set(cached_snapshots(store))
    histories = []
    for oid in filter(None, refs):
        with suppress(Damaged):
            histories.append(Refs.load(objects, oid))
    if common := find_common_folder(project):  # After a `git gc`, share its new pack.
        packs.link_large_packs(store, common, checked=True)
    base_tree_path(store).unlink(missing_ok=True)
    try:
        history = reached_by(store, histories)
    except GitError as error:
        message = "the store cannot be repacked while some checkpoints' history is damaged."
        raise Damaged("store_damaged", message, DROP_DAMAGED) from error
    packs.keep_only(store, sizes_of(store.git, set(filter(None, roots))), history)
    (store.folder / "repacked").write_text(str(size := packs.own_bytes(store)))
    return size


def _size_when_repacked(store: Store) -> int:
    text = read_plain(store.folder / "repacked", 20)
    return int(text) if text.isdigit() else 0


def _age(store: Store, marker: str) -> float:
    """Return the seconds since the marker was written, or else since the store was made."""
    path = store.folder / marker
    return time.time() - (path if path.exists() else store.folder / "format").stat().st_mtime
