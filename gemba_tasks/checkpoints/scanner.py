"""One scan of one worktree: its files, the staged state of its repositories, and their rules."""

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from gemba_tasks.checkpoints import repos, trees
from gemba_tasks.checkpoints.ignores import Ignores
from gemba_tasks.checkpoints.inotify import mapped_files, watch_of
from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.scan_cache import (
    WORTH_SWEEPING,
    ScanCache,
    base_tree_path,
    cache_path,
    erase_cache,
    open_cache,
    worktree_key,
)
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.staged import Seeds, Staged, find_seeds, read_staged
from gemba_tasks.checkpoints.store import Store
from gemba_tasks.checkpoints.tree_builder import (
    INCLUDED,
    NeedsFullScan,
    Note,
    Scope,
    TreeBuilder,
    is_past_racy,
)
from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import MAX_CONFIG_BYTES, read_plain, write_atomically
from gemba_tasks.core.home import home
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import (
    Checkpoints,
    load_settings,
    project_config_path,
    user_config_path,
)
from gemba_tasks.scm.includes import INCLUDE_FILE
from gemba_tasks.scm.layout import linked_worktrees

_GITS_OWN = "git's own folder"
_LARGE_INDEX_BYTES = 2_000_000


@contextmanager
def lock_worktrees(store: Store, worktrees: Iterable[Path]) -> Iterator[None]:
    """Keep other scans and restores out of these worktrees."""
    with ExitStack() as locks:
        for worktree in sorted(worktrees):
            locks.enter_context(store.lock(Lock.STORE_SCAN.of(worktree_key(worktree))))
        yield


def scan(project: Project, objects: Objects, repo: Repo, *, full: bool = True) -> str:
    """Store a snapshot, synced, and return its name. The caller has locked the worktree."""
    if repo.worktree == repo.common:  # A bare repository has no files to save.
        oid = Snapshot(trees.write_tree(objects, {}), skipped={"": _GITS_OWN}).save(objects)
        objects.flush()
        return oid
    path = cache_path(objects.store, repo.worktree)
    try:
        with open_cache(path) as cache, ExitStack() as cleanup:
            return _Scan(project, objects, repo, cache, cleanup).run(full)
    except NeedsFullScan:
        return scan(project, objects, repo)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 255 not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        erase_cache(path)
        return scan(project, objects, repo)


def checkpoint_settings(project: Project) -> Checkpoints:
    """Read the settings, parsing them only if their files or variables differ from last time."""
    paths = (project_config_path(project), user_config_path())
    files = tuple(read_plain(Path(os.path.realpath(path)), MAX_CONFIG_BYTES) for path in paths)
    variables = (
        each for each in caller.environment().items() if each[0].upper().startswith("GEMBA_")
    )
    return _parsed_settings(project, (files, tuple(variables)))


@lru_cache(maxsize=32)
def _parsed_settings(project: Project, sources: object) -> Checkpoints:
    try:
        return load_settings(project).checkpoints
    except Refused:  # A wrecked configuration is one of the things that a restore mends.
        return Checkpoints()


def size_limit(project: Project) -> int:
    return checkpoint_settings(project).max_file_mb * 2**20


class _Scan:
    def __init__(
        self, project: Project, objects: Objects, repo: Repo, cache: ScanCache, cleanup: ExitStack
    ) -> None:
        self.project, self.objects, self.repo = project, objects, repo
        self.cache, self.cleanup = cache, cleanup
        self.user_excludes, self.any_case = repos.user_excludes(project, repo.common)
        self.limit = size_limit(project)
        self.seeds: Seeds | None = None
        self.keys_used = {"last"}
        self.last = cache.get("last")
        if self.last and not objects.holds(self.last["snapshot"]):
            cache.clear()
            self.last = None

    def run(self, full: bool) -> str:
        root, watch = self.repo.worktree, watch_of(self.repo.worktree)
        mapped = mapped_files(root)
        changed = watch.begin(self.last and self.last["mark"])
        if changed is not None and full:
            # Folders without a watch are scanned in any case, so a sweep would only repeat them.
            swept = self.cache.sweep(root) if len(changed) < WORTH_SWEEPING else None
            changed = None if swept is None else changed | swept
        if changed is not None:
            changed = changed.union([""], *map(trees.ancestors, changed | mapped))
        scope, notes = self._open(self.repo, "")
        scope = self._with_included(scope)
        builder = TreeBuilder(
            *(root, self.objects, self.cache, watch, changed, full, mapped),
            *(self._foreign(), self.limit, self.seeds, self._enter),
        )
        top = builder.visit(None, "", 0, scope)
        snapshot = self._assemble(top.tree, notes + top.notes)
        oid = snapshot.save(self.objects)
        self.objects.flush()
        mark = os.urandom(8).hex()
        self.cache.keep_only(self.keys_used)
        self.cache.put("last", {"snapshot": oid, "mark": mark, "worktree": str(root)})
        self.cache.commit()
        watch.finish(mark)
        staged = snapshot.staged.get("")
        if not self.last and staged and staged.complete and (tree := staged.stages[0]):
            write_atomically(base_tree_path(self.objects.store), tree.encode())
        return oid

    def _assemble(self, files: str, notes: list[Note]) -> Snapshot:
        fields: dict[str, Any] = defaultdict(dict)
        for kind, path, value in notes:
            fields[kind][path] = Staged(*value) if kind == "staged" else value
        for kind in ("private", "read_only"):
            fields[kind] = sorted(fields[kind])
        return Snapshot(files, any_case=self.any_case, **fields)

    def _foreign(self) -> dict[str, str]:
        others = [self.project.root, *linked_worktrees(self.project)]
        places = dict.fromkeys(others, "another worktree") | {home().resolve(): "Gemba's own state"}
        if self.repo.common:
            places[self.repo.common] = _GITS_OWN
        root = self.repo.worktree
        return {str(p.relative_to(root)): why for p, why in places.items() if root in p.parents}

    def _enter(self, path: str, outer: Scope) -> tuple[Scope, list[Note]]:
        """Go into a folder that holds a `.git`."""
        folder = self.repo.worktree / path
        notes: list[Note] = [("skipped", f"{path}/.git", "a nested repository's history")]
        if not (repo := repos.nested_repo(self.repo, folder)):
            return outer, notes
        if repo.git_folder and (text := read_plain(folder / ".git", 8192)):
            notes = [("git_files", path, os.fsdecode(text))]
        scope, found = self._open(repo, path)
        also_tracked = trees.files_of(self.objects, outer.tracked)
        tracked = trees.edit_tree(self.objects, scope.tracked, also_tracked)
        return scope._replace(tracked=tracked), notes + found

    def _open(self, repo: Repo, prefix: str) -> tuple[Scope, list[Note]]:
        excludes = self.user_excludes + b"\n" + repo.excludes()
        ignores = Ignores(self.objects.store, repo.worktree, excludes, self.any_case)
        self.cleanup.enter_context(closing(ignores))
        notes: list[Note] = [("excludes", prefix, self.objects.add(excludes))]
        rules = f"{notes[0][2]} {self.any_case} {self.limit} {prefix}"
        if staged := self._staged(repo, prefix):
            notes.append(("staged", prefix, tuple(staged)))
        elif repo.git_folder:
            notes.append(("skipped", f"{prefix}/.git/index".lstrip("/"), "git cannot read it"))
        return Scope(
            prefix, ignores, rules, staged.tracked(self.objects) if staged else None
        ), notes

    def _staged(self, repo: Repo, prefix: str) -> Staged | None:
        if not repo.git_folder:
            return None
        key, stamp, size = f"index {prefix}", None, 0
        with suppress(FileNotFoundError):
            now, found = time.time_ns(), (repo.git_folder / "index").lstat()
            size = found.st_size
            if is_past_racy(found.st_ctime_ns, now):
                stamp = (found.st_ino, found.st_ctime_ns, found.st_mtime_ns, size)
        old_stamp, old = self.cache.get(key) or (None, None)
        staged: Staged | None = Staged(*old) if old else self._base_tree(repo)
        if not stamp or stamp != old_stamp:
            first = not self.last and not repo.nested
            if first and size > _LARGE_INDEX_BYTES:
                progress.report(f"Taking the first checkpoint of {repo.worktree}")
            with repo.view(self.objects.store) as view:
                staged = read_staged(self.objects, repo, view, staged or Staged())
                if staged and first:
                    self.seeds = find_seeds(self.objects, repo, view)
        if staged:
            self.cache.put(key, (stamp, tuple(staged)))
            self.keys_used.add(key)
        return staged

    def _base_tree(self, repo: Repo) -> Staged | None:
        tree = read_plain(base_tree_path(self.objects.store), 64).decode(errors="ignore")
        if repo.nested or not tree.isalnum() or not self.objects.holds(tree):
            return None
        return Staged((tree, None, None, None, None))

    def _with_included(self, scope: Scope) -> Scope:
        """Count the files that the main checkout's `.worktreeinclude` names as tracked."""
        listed = Path(os.path.realpath(self.project.root / INCLUDE_FILE))
        if not (patterns := read_plain(listed, MAX_CONFIG_BYTES)):
            return scope
        tracked, mark = (
            trees.Lookup(self.objects, scope.tracked),
            (INCLUDED, self.objects.name(b"")),
        )
        paths = (path.rstrip("/") for path in scope.ignores.named_by(patterns))
        named = {path: mark for path in paths if not tracked.get(path)}
        return scope._replace(tracked=trees.edit_tree(self.objects, scope.tracked, named))
