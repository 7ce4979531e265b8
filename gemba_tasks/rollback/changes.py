"""Deciding what a restore changes in one worktree, and what it must leave alone."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gemba_tasks.checkpoints import disk, trees
from gemba_tasks.checkpoints.ignores import Ignores
from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.staged import differing_paths
from gemba_tasks.checkpoints.tree_builder import too_large
from gemba_tasks.checkpoints.trees import Difference, Entry, ancestors, is_under

BEADS = ".beads"


@dataclass(frozen=True)
class Changes:
    steps: list[Difference]
    """Files and folders, each folder before what it holds."""
    untouched: dict[str, str]
    staged: dict[str, list[str]]
    """The paths whose index entries change, by repository."""
    before: Snapshot
    """The worktree now, with any ignored files that the steps overwrite."""

    @property
    def files(self) -> list[Difference]:
        return [step for step in self.steps if not step.is_folder]


@dataclass(frozen=True)
class Limits:
    paths: Sequence[str]
    """Restore only these, or everything if there are none."""
    size: int
    owns_beads: bool


def find_changes(
    objects: Objects, worktree: Path, now: Snapshot, target: Snapshot, limits: Limits
) -> Changes:
    chosen = set(limits.paths or [""])
    found = [
        d for d in trees.differences(objects, now.files, target.files) if is_under(d.path, chosen)
    ]
    untouched = {p: why for p, why in (target.skipped | now.skipped).items() if is_under(p, chosen)}
    # A file must give way to the folders of a chosen path below it.
    above = {folder for path in chosen for folder in ancestors(path) if folder}
    lookup = trees.Lookup(objects, now.files)
    in_the_way = [Difference(p, lookup.file(p), None) for p in sorted(above) if lookup.file(p)]
    found = in_the_way * any(step.after for step in found) + found

    removals = [step for step in found if not step.after]
    kept = _protected(objects, now, target, removals)
    if limits.owns_beads:
        own = (d.path for d in found if d.before and is_under(d.path, {BEADS}))
        kept |= dict.fromkeys(own, "the beads' own file; --project restores their states")
    going = {step.path for step in removals} - kept.keys()
    going -= {folder for path in kept for folder in ancestors(path)}

    steps, overwritten = [], {}
    blocked: set[str] = set()
    for step in found:
        path = step.path
        if not step.after:
            reason = None if path in going else kept.get(path, "")
        elif step.before:
            reason = kept.get(path)
        elif is_under(path, now.skipped) or is_under(path, blocked):
            reason = "" if step.is_folder else _inherited(path, now.skipped | untouched)
        else:
            reason, held = _obstacle(objects, worktree, step, going, limits)
            if held == step.after:
                continue
            if held:
                overwritten[path] = held
                step = step._replace(before=held)
            if reason:
                blocked.add(path)
                untouched[path] = reason
        if reason is None:
            steps.append(step)
        elif reason and not step.is_folder:
            untouched[path] = reason
    before = replace(now, files=trees.edit_tree(objects, now.files, overwritten) or now.files)
    return Changes(steps, untouched, _staged_changes(objects, now, target, chosen), before)


def _inherited(path: str, reasons: dict[str, str]) -> str:
    return next(reasons[each] for each in (path, *ancestors(path)) if each in reasons)


def _protected(
    objects: Objects, now: Snapshot, target: Snapshot, removals: list[Difference]
) -> dict[str, str]:
    """What was skipped or ignored, then or now, is never deleted."""
    kept = dict.fromkeys(_ignored_in(objects, target, removals), "ignored at the checkpoint")
    indexes = (
        {p: trees.Lookup(objects, s.tracked(objects)) for p, s in now.staged.items()}
        if removals
        else {}
    )
    folders = {step.path for step in removals if step.is_folder}
    for path in _ignored_in(objects, now, removals):
        prefix, inside = _split(path, now)
        index = indexes.get(prefix)
        # A file that took the place of a tracked folder is not tracked itself.
        if not index or not (index.get(inside) if path in folders else index.file(inside)):
            kept[path] = "ignored"
    for path, _, _ in removals:
        if is_under(path, target.skipped):
            kept[path] = f"not in the checkpoint: {_inherited(path, target.skipped)}"
    return kept


def _ignored_in(objects: Objects, snapshot: Snapshot, steps: list[Difference]) -> Iterator[str]:
    """Set a snapshot's ignore rules out in an empty folder, and ask git about the paths."""
    by_repo: dict[str, list[Difference]] = defaultdict(list)
    for step in steps if snapshot.excludes else ():
        by_repo[_split(step.path, snapshot)[0]].append(step)
    for prefix, asked in by_repo.items():
        with objects.store.scratch() as stage:
            folders = {folder for step in asked for folder in ancestors(step.path)}
            for folder in folders | {step.path for step in asked if step.is_folder}:
                (stage / folder).mkdir(parents=True, exist_ok=True)
            for folder in folders & snapshot.gitignores.keys():
                if not (rules := stage / folder / ".gitignore").exists():
                    rules.write_bytes(objects.read(snapshot.gitignores[folder]))
            excludes = objects.read(snapshot.excludes[prefix])
            paths = {_split(step.path, snapshot)[1]: step.path for step in asked}
            ignores = Ignores(objects.store, stage / prefix, excludes, snapshot.any_case)
            with closing(ignores):
                yield from (paths[inside] for inside in ignores.matching(paths))


def _split(path: str, snapshot: Snapshot) -> tuple[str, str]:
    """The repository that holds `path`, and the path within it."""
    prefix = next((folder for folder in ancestors(path) if folder in snapshot.excludes), "")
    return prefix, path[len(prefix) :].lstrip("/")


def _obstacle(
    objects: Objects, worktree: Path, step: Difference, going: set[str], limits: Limits
) -> tuple[str | None, Entry | None]:
    """Why a path cannot be created; or else the ignored file there, saved so it can be replaced."""
    if not worktree.is_dir():
        return None, None
    with disk.nearest_folder(worktree, step.path) as (folder, names):
        if not (found := disk.status(folder, names[0])):
            return None, None
        path = step.path.rsplit("/", len(names) - 1)[0]
        if disk.is_folder(found):
            clear = step.is_folder or all(p in going for p in _contents(worktree, path))
            return None if clear else "a folder with unsaved or kept files is in its place", None
        if path in going or _differs_in_case_alone(folder, names[0]):
            return None, None
        beads = limits.owns_beads and is_under(path, {BEADS})
        if step.is_folder or len(names) > 1 or beads or not disk.is_saveable(found.st_mode):
            return f"{path} is in its way, and may not be deleted", None
        if found.st_size > limits.size:
            return too_large(limits.size), None
        try:
            return None, disk.read_entry(objects, folder, names[0], found.st_mode, save=True)
        except PermissionError:
            return "no permission to read it", None


def _differs_in_case_alone(folder: int, name: str) -> bool:
    """On a file system that ignores case, `README` is found where only `Readme` is."""
    other = disk.status(folder, name.swapcase())
    return bool(other) and name != name.swapcase() and name not in os.listdir(folder)


def _contents(worktree: Path, path: str) -> Iterable[str]:
    yield path
    for folder, subfolders, files in os.walk(worktree / path):
        inside = os.path.relpath(folder, worktree)
        yield from (f"{inside}/{name}" for name in subfolders + files)


def _staged_changes(
    objects: Objects, now: Snapshot, target: Snapshot, chosen: set[str]
) -> dict[str, list[str]]:
    changes = {}
    for prefix in sorted(target.staged.keys() & now.staged.keys()):
        differing = differing_paths(objects, now.staged[prefix], target.staged[prefix])
        if paths := [path for path in differing if is_under(os.path.join(prefix, path), chosen)]:
            changes[prefix] = paths
    return changes
