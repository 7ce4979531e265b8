"""Finding damage in the store, and healing it from the disk or the repository."""

import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import Any

from gemba_tasks.checkpoints import catalog, packs, trees
from gemba_tasks.checkpoints.objects import Damaged, Objects, Reader, open_objects, sizes_of
from gemba_tasks.checkpoints.refs import Refs, has_whole_history
from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.checkpoints.scanner import checkpoint_settings, lock_worktrees, scan
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.store import (
    FORMAT,
    LEAST_FREE_BYTES,
    IsolatedGit,
    Store,
    open_store,
    restoring_marker,
)
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.progress import Tally
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger import audit, checkpoints
from gemba_tasks.ledger.checkpoints import Checkpoint, latest, list_checkpoints
from gemba_tasks.scm.git import GitError

DROP_DAMAGED = (
    "Their other files can still be restored, with --path.\n"
    "To drop them:  gemba checkpoint prune --damaged"
)


def store_problems(project: Project) -> list[tuple[str, str]]:
    """List what is wrong with the store, each with its fix. Every pack's checksum is checked."""
    problems = []
    if (free := shutil.disk_usage(project.state).free) < LEAST_FREE_BYTES:
        problem = f"only {free // 2**20} MB is free for checkpoints in {project.state}"
        problems.append((problem, "Free some space."))
    if restoring_marker(project).exists():
        problems.append(("a restore has not finished", "See how it stands:  gemba audit"))
    try:
        catalog.reconcile(project)
        if latest(project):
            with open_objects(project) as objects:
                problems += _problems_in(project, objects.store)
    except GembaError as error:
        problems.append((error.message, error.fix))
    return problems


def last_nightly(project: Project) -> float | None:
    return last.created_at if (last := latest(project, "nightly")) else None


def healing[T](project: Project, work: Callable[[], T]) -> T:
    """Do `work` on a store that is up to date. If it meets damage, heal that and try once more."""
    store = open_store(project)
    if store.format < FORMAT:
        catalog.reconcile(project)
    if packs.damaged_packs(store, only_changed=True):
        verify(project)
    try:
        return work()
    except (Damaged, GitError) as error:
        if isinstance(error, GitError) and not packs.damaged_packs(store):
            raise
    verify(project)
    return work()


def verify(project: Project) -> dict[str, Any]:
    """Read every object back, heal what can be healed, and list the checkpoints that cannot."""
    catalog.reconcile(project)
    store = open_store(project)
    checker = None if packs.damaged_packs(store) else _Checker.run(project)
    healed = not checker or bool(checker.damaged)
    if not checker or checker.damaged:
        progress.report("The checkpoint store is damaged; healing it")
        checker = _heal(project)
        outcome = f"{count(len(checker.damaged), 'checkpoint')} could not be healed"
        audit.record(project, "checkpoint heal", asked="damage in the store", outcome=outcome)
    write_atomically(store.folder / "unhealed", json.dumps(list(checker.damaged)).encode())
    return {
        "ok": not checker.damaged,
        "healed": healed and not checker.damaged,
        "checkpoints": len(checker.checkpoints),
        "objects": len(checker.faults),
        "damaged": [{"id": id_, "problem": fault} for id_, fault in checker.damaged.items()],
    }


def _problems_in(project: Project, store: Store) -> Iterable[tuple[str, str]]:
    if found := packs.damaged_packs(store):
        fix = "Heal what can be healed:  gemba checkpoint verify"
        yield f"the checkpoint store is damaged, in {count(len(found), 'pack')}", fix
    with suppress(FileNotFoundError):
        if ids := checkpoints.ids(project) & set(
            json.loads((store.folder / "unhealed").read_text())
        ):
            yield f"{count(len(ids), 'checkpoint')} damaged, such as {min(ids)}", DROP_DAMAGED
    size, cap = packs.own_bytes(store) // 2**20, checkpoint_settings(project).max_store_mb
    if size > cap:
        yield (
            f"the checkpoint store holds {size:,} MB, over its cap of {cap:,} MB",
            "Thin it:  gemba checkpoint prune\nIf what must be kept is more, raise "
            "checkpoints.max_store_mb.",
        )


def _heal(project: Project) -> _Checker:
    """Turn damaged objects into missing ones, then fill those in from wherever they still are."""
    with open_objects(project, alone=True) as objects:
        packs.discard_damage(objects)
        # Later scans must not take for granted what earlier ones stored.
        shutil.rmtree(objects.store.subfolder("memory"))
    checker = _Checker.run(project)
    damaged = [each for each in checker.checkpoints if each.id in checker.damaged]
    with open_objects(project) as objects:
        for worktree in {part.worktree for each in damaged for part in each.parts}:
            with suppress(GembaError, OSError), lock_worktrees(objects.store, [worktree]):
                scan(project, objects, find_repo(project, worktree))
    while checker.damaged:
        copied = _copy_from_repository(project, checker)
        checker = _Checker.run(project)  # A tree that has come back may lead to more.
        if not copied:
            break
    return checker


def _copy_from_repository(project: Project, checker: _Checker) -> bool:
    """Copy in the missing objects and history that the repository has. True if there were any."""
    repo, copied = find_repo(project, project.root), False
    if not repo.common:
        return False
    with open_objects(project) as objects:
        store = objects.store
        theirs = IsolatedGit(store.folder, {"GIT_OBJECT_DIRECTORY": str(repo.common / "objects")})
        lost = objects.missing(oid for oid, fault in checker.faults.items() if fault == "")
        with closing(Reader(theirs, store.algorithm)) as source:
            copied = bool(objects.copy_from(source, sizes_of(theirs, lost)))
        objects.flush()
        if broken := checker.broken_histories:
            with suppress(GitError):
                tips = sizes_of(theirs, set().union(*(each.tips for each in broken)))
                broken[0].import_history(store, repo, tips)
    return copied


class _Checker:
    def __init__(self, objects: Objects, known: list[Checkpoint]) -> None:
        self._objects = objects
        self._tally = Tally("Checked", "object")
        self.checkpoints = known
        self.faults: dict[str, str | None] = {}
        """For each object, None if it is whole, or else the path within it that is not."""
        self.damaged: dict[str, str] = {}
        """What each damaged checkpoint lacks."""
        self.broken_histories: list[Refs] = []

    @classmethod
    def run(cls, project: Project) -> _Checker:
        with open_objects(project) as objects:
            self = cls(objects, list_checkpoints(project))
            broken = self._broken_refs()
            for each in self.checkpoints:
                lost = ["its branches' history"] if each.refs in broken else []
                if lost := [*self._lost_from(each), *lost]:
                    self.damaged[each.id] = f"{lost[0]} is missing or damaged"
        return self

    def _broken_refs(self) -> set[str]:
        blobs = dict.fromkeys(each.refs for each in self.checkpoints if each.refs)
        saved = {
            o: Refs.load(self._objects, o) for o in blobs if self._fault(trees.FILE, o) is None
        }
        store = self._objects.store
        if not has_whole_history(store, list(saved.values())):
            self.broken_histories = [e for e in saved.values() if not has_whole_history(store, [e])]
        return {oid for oid in blobs if oid not in saved or saved[oid] in self.broken_histories}

    def _lost_from(self, checkpoint: Checkpoint) -> Iterable[str]:
        if checkpoint.beads and self._fault(trees.FILE, checkpoint.beads) is not None:
            yield "its copy of the beads"
        for part in checkpoint.parts:
            try:
                snapshot = Snapshot.load(self._objects, part.snapshot)
                rules = trees.read_tree(self._objects, part.snapshot)["blobs"][1]
            except Damaged:
                yield f"its record of {part.worktree}"
                continue
            needed = {str(part.worktree): snapshot.files, "its rules": rules}
            for staged in snapshot.staged.values():
                if staged.complete:
                    needed |= {f"the staged copy ({o[:7]})": o for o in staged.stages if o}
            for name, tree in needed.items():
                if (path := self._fault(trees.FOLDER, tree)) is not None:
                    yield name + path

    def _fault(self, mode: str, oid: str) -> str | None:
        if mode != trees.SUBMODULE and oid not in self.faults:
            self._tally.add()
            try:
                self.faults[oid] = self._read(mode, oid)
            except Damaged:
                self.faults[oid] = ""
        return self.faults.get(oid)

    def _read(self, mode: str, oid: str) -> str | None:
        if mode != trees.FOLDER:
            self._objects.stream(oid, len)
            return None
        entries = trees.read_tree(self._objects, oid)
        below = {name: self._fault(*entry) for name, entry in entries.items()}
        return next((f"/{name}{path}" for name, path in below.items() if path is not None), None)
