"""What a restore changes in one worktree, and what it must leave alone."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints import disk, trees
from gemba_tasks.checkpoints.ignores import Ignores
from gemba_tasks.checkpoints.inotify import stop_watching
from gemba_tasks.checkpoints.objects import FileChanging, Objects
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.scan_cache import cache_path, erase_cache
from gemba_tasks.checkpoints.scanner import scan, size_limit
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.staged import differing_paths, index_tags, nul_separated, read_staged
from gemba_tasks.checkpoints.tree_builder import too_large
from gemba_tasks.checkpoints.trees import SUBMODULE, Difference, Entry, ancestors, is_under
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.rollback.request import Target
from gemba_tasks.scm.sandboxed import without_filters


@dataclass(frozen=True)
class Changes:
    steps: list[Difference]
    """Files and folders, each folder before what it holds."""
    untouched: dict[str, str]
    staged: dict[str, list[str]]
    """The paths whose index entries change, by repository."""
    before: Snapshot
    """The worktree now, with any ignored files that the steps overwrite."""
    beads: set[str]

    @property
    def files(self) -> list[Difference]:
        return [step for step in self.steps if not step.is_folder]


@dataclass(frozen=True)
class Selection:
    paths: Sequence[str]
    """Restore only these, or everything if there are none."""
    size: int
    beads: set[str]
    """The tracker's folder, if this is the main checkout."""


def find_changes(
    objects: Objects, worktree: Path, now: Snapshot, target: Snapshot, selection: Selection
) -> Changes:
    chosen = set(selection.paths or [""])
    found = [
        d for d in trees.differences(objects, now.files, target.files) if is_under(d.path, chosen)
    ]
    untouched = {p: why for p, why in (target.skipped | now.skipped).items() if is_under(p, chosen)}
    # A file must give way to the folders of a chosen path below it.
    above = {folder for path in chosen for folder in ancestors(path) if folder}
    lookup = trees.Lookup(objects, now.files)
    in_the_way = [Difference(p, lookup.file(p), None) for p in sorted(above) if lookup.file(p)]
    if any(step.after for step in found):
        found = in_the_way + found

    removals = [step for step in found if not step.after]
    kept = _protected(objects, now, target, removals)
    own = (d.path for d in found if d.before and is_under(d.path, selection.beads))
    kept |= dict.fromkeys(own, "the beads' own file; --project restores their states")
    going = {step.path for step in removals} - kept.keys()
    going -= {folder for path in kept for folder in ancestors(path)}

    steps, overwritten = [], {}
    blocked: set[str] = set()
    spellings = disk.Spellings(worktree)
    for step in found:
        path = step.path
        if not step.after:
            reason = None if path in going else kept.get(path, "")
        elif step.before:
            reason = kept.get(path)
        elif is_under(path, now.skipped) or is_under(path, blocked):
            reason = "" if step.is_folder else _inherited(path, now.skipped | untouched)
        else:
            reason, held = _obstacle(objects, spellings, step, going, selection)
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
    return Changes(
        steps, untouched, staged_changes(objects, now, target, chosen), before, selection.beads
    )


def _inherited(path: str, reasons: dict[str, str]) -> str:
    return next(reasons[each] for each in (path, *ancestors(path)) if each in reasons)


def _protected(
    objects: Objects, now: Snapshot, target: Snapshot, removals: list[Difference]
) -> dict[str, str]:
    """Find the removals that are refused: what was skipped or ignored, then or now."""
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
    """Split `path` into the repository that holds it and the path within."""
    prefix = next((folder for folder in ancestors(path) if folder in snapshot.excludes), "")
    return prefix, path[len(prefix) :].lstrip("/")


def _obstacle(
    objects: Objects,
    spellings: disk.Spellings,
    step: Difference,
    going: set[str],
    selection: Selection,
) -> tuple[str | None, Entry | None]:
    """Say why a path cannot be created, or save the ignored file there and return its entry."""
    if not (worktree := spellings.root).is_dir():
        return None, None
    with disk.nearest_folder(worktree, step.path) as (folder, names):
        if not (found := disk.status(folder, names[0])):
            return None, None
        # Where letter case does not count, `Src/a` finds `src/a`, which may be about to go.
        path = spellings.on_disk(step.path.rsplit("/", len(names) - 1)[0])
        if disk.is_folder(found):
            clear = step.is_folder or all(p in going for p in _contents(worktree, path))
            return None if clear else "a folder with unsaved or kept files is in its place", None
        if path in going:
            return None, None
        beads = is_under(path, selection.beads)
        if step.is_folder or len(names) > 1 or beads or not disk.is_saveable(found.st_mode):
            return f"{path} is in its way, and may not be deleted", None
        if found.st_size > selection.size:
            return too_large(selection.size), None
        try:
            return None, disk.read_entry(objects, folder, names[0], found.st_mode, save=True)
        except PermissionError:
            return "no permission to read it", None
        except FileChanging:
            return "it is being written", None


def _contents(worktree: Path, path: str) -> Iterable[str]:
    yield path
    for folder, subfolders, files in os.walk(worktree / path):
        inside = os.path.relpath(folder, worktree)
        yield from (f"{inside}/{name}" for name in subfolders + files)


def staged_changes(
    objects: Objects, now: Snapshot, target: Snapshot, chosen: set[str]
) -> dict[str, list[str]]:
    changes = {}
    for prefix in sorted(target.staged.keys() & now.staged.keys()):
        differing = differing_paths(objects, now.staged[prefix], target.staged[prefix])
        if paths := [path for path in differing if is_under(os.path.join(prefix, path), chosen)]:
            changes[prefix] = paths
    return changes


def snapshot_now(project: Project, objects: Objects, repo: Repo) -> str:
    """Scan a worktree in full. One that has been deleted counts as empty."""
    if repo.worktree.is_dir():
        return scan(project, objects, repo)
    with objects.store.scratch() as empty:
        try:
            return scan(project, objects, replace(repo, worktree=empty))
        finally:
            stop_watching(empty)
            erase_cache(cache_path(objects.store, empty))


def beads_in(project: Project, worktree: Path) -> set[str]:
    """Name the tracker's folder in the main checkout, whose files no restore overwrites."""
    return {os.path.relpath(project.beads, worktree)} if worktree == project.root else set()


def changes_to(
    project: Project, objects: Objects, repo: Repo, now: str, target: str, paths: list[str]
) -> Changes:
    selection = Selection(paths, size_limit(project), beads_in(project, repo.worktree))
    snapshots = Snapshot.load(objects, now), Snapshot.load(objects, target)
    return find_changes(objects, repo.worktree, *snapshots, selection)


def digest_of(changes: Changes) -> str:
    files = [step for step in changes.files if not is_under(step.path, changes.beads)]
    return hashlib.sha256(json.dumps([files, changes.staged]).encode()).hexdigest()


def bead_changes(project: Project, objects: Objects, saved: str | None) -> list[list[str]]:
    """List the id, status now and status then of each bead that differs from the saved blob."""
    found = open_beads(project).state_changes(objects.read(saved)) if saved else []
    return [list(change) for change in found]


def snapshot_of_commit(
    objects: Objects, repo: Repo, now: Snapshot, commit: str, *, clean: bool = False
) -> Snapshot:
    """Return `now` with its tracked files as a checkout of `commit` would write them.

    Untracked files stay, unless `clean`.
    """
    staged = now.staged.get("")
    with repo.view(objects.store) as view:
        sparse = {path for path, tag in index_tags(view).items() if tag in "Ss"} if staged else ()
        (view.folder / "index").unlink(missing_ok=True)
        view.run("read-tree", commit)
        if not staged or not (wanted := read_staged(objects, repo, view, staged)):
            raise Refused(
                "no_index",
                f"git cannot read the index of {repo.worktree}, so the tracked files are unknown.",
                "Restore a checkpoint instead, or rebuild the index:  git read-tree HEAD",
            )
        tracked, on_disk = (
            trees.Lookup(objects, staged.tracked(objects)),
            trees.Lookup(objects, now.files),
        )
        edits: dict[str, Entry | None] = {}
        checkouts, skipped, spellings = [], dict(now.skipped), disk.Spellings(repo.worktree)
        for path, before, after in trees.file_differences(objects, now.files, wanted.stages[0]):
            if after and after[0] == SUBMODULE:
                if tracked.get(path) != after:
                    skipped[path] = "a submodule, at another commit"
            elif not after:
                if clean or tracked.file(path):
                    edits[path] = None
            elif not (clean and before) and _is_untracked(spellings, tracked, path):
                skipped[path] = "untracked"
            elif before or path not in sparse:
                checkouts.append(path)
        for path in checkouts:
            # Untracked files stay, also where the commit has a file or folder in their way.
            below = trees.files_of(objects, trees.subtree(on_disk.get(path)))
            above = [each for each in trees.ancestors(path) if each and on_disk.file(each)]
            if any(each not in edits for each in [*above, *(f"{path}/{name}" for name in below)]):
                skipped[path] = "an untracked file is in its way"
        free = [path for path in checkouts if path not in skipped]
        edits |= _checked_out(objects, repo, view.folder, free)
    files = trees.edit_tree(objects, now.files, edits) or trees.write_tree(objects, {})
    return replace(
        now, files=files, staged={"": wanted}, skipped=skipped, gitignores={}, excludes={}
    )


def _checked_out(objects: Objects, repo: Repo, view: Path, paths: list[str]) -> dict[str, Entry]:
    """Save what git writes for these paths, with line endings converted and filters run."""
    folder = view / "empty"
    if paths:
        repo.git(
            *(without_filters(repo.git_folder) if repo.git_folder else ()),
            *("-C", folder, "-c", "core.splitIndex=false", "checkout-index", "-z", "--stdin"),
            stdin=nul_separated(paths),
            GIT_WORK_TREE=str(folder),
            GIT_INDEX_FILE=str(view / "index"),
        )
    entries = {}
    for path in paths:
        with disk.nearest_folder(folder, path) as (parent, (name,)):
            mode = os.lstat(name, dir_fd=parent).st_mode
            entries[path] = disk.read_entry(objects, parent, name, mode, save=True)
    return entries


def _is_untracked(spellings: disk.Spellings, tracked: trees.Lookup, path: str) -> bool:
    """Whether there is a file at `path` that the index has under neither of its spellings."""
    is_file = os.path.islink(spellings.root / path) or os.path.isfile(spellings.root / path)
    return is_file and not tracked.file(path) and not tracked.file(spellings.on_disk(path))


def with_edits_of_the_time(
    objects: Objects, repo: Repo, now: Snapshot, committed: Snapshot, target: Target
) -> Snapshot:
    """Add to a commit's snapshot the uncommitted edits that were there at the time asked for.

    Those are the last checkpoint's, where no commit since has touched them or the next checkpoint
    has them too, and any file that has not been written since that time.
    """
    assert target.asked_time
    asked, edits = target.asked_time, {}
    before, after = (
        each.part(repo.worktree) if each else None for each in (asked.before, asked.after)
    )
    if before and before.head:
        then = Snapshot.load(objects, before.snapshot)
        later = trees.Lookup(
            objects, (Snapshot.load(objects, after.snapshot) if after else now).files
        )
        listing = repo.ask("diff-tree", "-r", "-z", "--name-only", before.head, target.id)
        touched = {""} if listing is None or asked.was_reset else set(listing.split("\0")[:-1])
        in_commit = trees.Lookup(objects, committed.staged[""].stages[0])
        # A file that was merely as committed then is no edit, even if a reset has brought it back.
        base = then
        if listing is not None:
            base = snapshot_of_commit(objects, repo, now, before.head, clean=True)
        unedited = trees.Lookup(objects, base.files)
        for path, _, entry in trees.file_differences(objects, committed.files, then.files):
            is_known = entry or (in_commit.file(path) and not is_under(path, then.skipped))
            has_lasted = later.file(path) == entry != unedited.file(path)
            if is_known and (has_lasted or not is_under(path, touched)):
                edits[path] = entry
    files = trees.edit_tree(objects, committed.files, edits)
    edits = {}
    for path, entry, _ in trees.file_differences(objects, now.files, files):
        with suppress(OSError):
            if entry and (repo.worktree / path).lstat().st_ctime <= asked.moment:
                edits[path] = entry
    files = trees.edit_tree(objects, files, edits)
    return replace(committed, files=files or trees.write_tree(objects, {}))
