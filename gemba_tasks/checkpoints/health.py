"""Checking the store: quickly for `gemba doctor`, and object by object for `verify`."""

import shutil
from typing import Any

from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.objects import Damaged, Objects, open_objects
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.store import restoring_marker
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.progress import Tally
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.checkpoints import Checkpoint, latest, list_checkpoints

_LEAST_FREE_BYTES = 200 * 2**20


def store_problems(project: Project) -> list[tuple[str, str]]:
    """List what is wrong with the store, each with its fix, without reading every object."""
    problems = []
    if (free := shutil.disk_usage(project.state).free) < _LEAST_FREE_BYTES:
        problem = f"only {free // 2**20} MB is free for checkpoints in {project.state}"
        problems.append((problem, "Free some space."))
    if restoring_marker(project).exists():
        problems.append(("a restore has not finished", "See how it stands:  gemba audit"))
    if newest := latest(project):
        try:
            with open_objects(project) as objects:
                for part in newest.parts:
                    objects.read(Snapshot.load(objects, part.snapshot).files)
        except Damaged as error:
            problems.append((f"the latest checkpoint, {newest.id}, is damaged", error.fix))
        except GembaError as error:
            problems.append((error.message, error.fix))
    return problems


def last_nightly(project: Project) -> float | None:
    return last.created_at if (last := latest(project, "nightly")) else None


def verify(project: Project) -> dict[str, Any]:
    """Check each object against its name, and list the checkpoints that need a bad one."""
    with open_objects(project) as objects:
        checker, known = _Checker(objects), list_checkpoints(project)
        faults = {each.id: checker.checkpoint(each) for each in known}
    if damaged := [{"id": id_, "problem": fault} for id_, fault in faults.items() if fault]:
        # Later captures must not take for granted what earlier ones stored.
        with open_objects(project, alone=True) as objects:
            shutil.rmtree(objects.store.subfolder("memory"))
    counts = {"checkpoints": len(known), "objects": len(checker.faults)}
    return {"ok": not damaged, **counts, "damaged": damaged}


class _Checker:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._tally = Tally("Checked", "object")
        self.faults: dict[str, str | None] = {}
        """For each object, None if it is whole, or else the path within it that is not."""

    def checkpoint(self, checkpoint: Checkpoint) -> str | None:
        if checkpoint.beads and self._fault(trees.FILE, checkpoint.beads) is not None:
            return "the beads' states are missing or damaged"
        for part in checkpoint.parts:
            try:
                snapshot = Snapshot.load(self._objects, part.snapshot)
                needed = {"": snapshot.files, "its rules": self._rules(part.snapshot)}
            except Damaged:
                return f"its record of {part.worktree} is missing or damaged"
            for staged in snapshot.staged.values():
                if staged.complete:
                    needed |= {f"the staged copy ({o[:7]})": o for o in staged.stages if o}
            for name, tree in needed.items():
                if (path := self._fault(trees.FOLDER, tree)) is not None:
                    return f"{name or part.worktree}{path} is missing or damaged"
        return None

    def _rules(self, snapshot: str) -> str:
        return trees.read_tree(self._objects, snapshot)["blobs"][1]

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
        for name, entry in trees.read_tree(self._objects, oid).items():
            if (path := self._fault(*entry)) is not None:
                return f"/{name}{path}"
        return None
