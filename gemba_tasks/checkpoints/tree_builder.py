"""Turning a worktree's folders into trees, reading only files whose status has changed."""

import errno
import hashlib
import marshal
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gemba_tasks.checkpoints import disk, trees
from gemba_tasks.checkpoints.ignores import Ignores
from gemba_tasks.checkpoints.inotify import Watch
from gemba_tasks.checkpoints.listing import Status, encode, list_folder
from gemba_tasks.checkpoints.objects import FileChanging, Objects
from gemba_tasks.checkpoints.scan_cache import ScanCache
from gemba_tasks.checkpoints.staged import Seeds
from gemba_tasks.checkpoints.trees import Entry
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.progress import Tally
from gemba_tasks.scm.sandboxed import is_placeholder

MAX_DEPTH = 200
INCLUDED = trees.SUBMODULE
"""In a tracked tree, the mode of a file that is wanted although it is untracked."""
_JOURNALS = ("-journal", "-wal")
_BUSY = "it was being written while it was read"
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

Note = tuple[str, str, Any]
"""A field of `Snapshot`, a path and a value."""


class Scope(NamedTuple):
    """The repository that a folder belongs to, and what it says about that folder."""

    prefix: str
    ignores: Ignores
    rules: str
    """Changes whenever the rules that reach this folder do."""
    tracked: str | None


class Summary(NamedTuple):
    inode: int
    context: tuple[str, str | None]
    rules: str
    own_notes: list[Note]
    subfolders: list[tuple[str, int, str | None]]
    """Each one's name, inode and tracked tree."""
    linked: bool
    subtrees: dict[str, Entry]
    notes: list[Note]
    tree: str


class NeedsFullScan(Exception):
    """Something may have changed in a folder that reported no change."""


@dataclass
class TreeBuilder:
    root: Path
    objects: Objects
    cache: ScanCache
    watch: Watch
    changed: set[str] | None
    """The only folders that can differ from the cache, or None to look at all."""
    swept: bool
    """Whether `changed` comes from looking at every file, and not only from notifications."""
    mapped: set[str]
    foreign: dict[str, str]
    """Folders that are not this worktree's to save, with the reason."""
    size_limit: int
    seeds: Seeds | None
    enter_repo: Callable[[str, Scope], tuple[Scope, list[Note]]]
    tally: Tally = field(default_factory=lambda: Tally("Saved"))

    def __post_init__(self) -> None:
        self._mapped_folders = {path.rpartition("/")[0] for path in self.mapped}

    def visit(self, parent: int | None, path: str, inode: int, scope: Scope) -> Summary:
        remembered = self.cache.summary(path)
        old = Summary._make(remembered) if remembered else None
        quiet = self.changed is not None and path not in self.changed
        if quiet and old and (old.inode, old.context) == (inode, (scope.rules, scope.tracked)):
            return old
        name = path.rpartition("/")[2] or self.root
        folder = os.open(name, disk.OPEN_FOLDER, dir_fd=parent)
        try:
            return self._scan(folder, path, scope, old)
        finally:
            os.close(folder)

    def _scan(self, folder: int, path: str, scope: Scope, old: Summary | None) -> Summary:
        own = os.fstat(folder)
        self.watch.add(path, folder, own.st_dev)
        began = time.time_ns()
        statuses = list_folder(folder)
        listing = encode(own.st_mode, statuses)
        context = (scope.rules, scope.tracked)
        repo_notes: list[Note] = []
        if nested := bool(path) and b".git" in listing and any(s[0] == ".git" for s in statuses):
            scope, repo_notes = self.enter_repo(path, scope)
        old_listing = self.cache.listing(path) if old else None
        files = tracked = None
        unsure = nested or path in self._mapped_folders
        if old and old.context == context and listing == old_listing and not unsure:
            new = old._replace(inode=own.st_ino) if old.inode != own.st_ino else old
        else:
            reading = _Reading(self, folder, path, scope, own.st_mode, old_listing)
            tracked = trees.read_tree(self.objects, scope.tracked)
            files = reading.read(statuses, tracked)
            listing = encode(own.st_mode, reading.without_racy(statuses, began))
            unsure = unsure or reading.has_unread
            notes, below = reading.notes + repo_notes, reading.subfolders
            new = Summary(
                own.st_ino, context, reading.rules, notes, below, reading.linked, {}, [], ""
            )
        if unsure or new.linked:
            self.watch.rescan(path)
        subtrees, notes = self._descend(folder, path, scope, new)
        if nested and scope.prefix == path:
            scope.ignores.close()  # Hundreds of submodules would use up the open files.
        if new is old and (subtrees, notes) == (old.subtrees, old.notes):
            return old
        for name in old.subtrees.keys() - subtrees.keys() if old else ():
            for gone in self.cache.drop(_join(path, name)):
                self.watch.remove(gone)
        files = self.cache.files(path) if files is None else files
        entries = files | subtrees
        same = scope.tracked if entries == tracked else None
        tree = same or trees.write_tree(self.objects, entries)
        new = new._replace(subtrees=subtrees, notes=notes, tree=tree)
        self.cache.keep(path, tuple(new), listing, files)
        return new

    def _descend(
        self, folder: int, path: str, scope: Scope, summary: Summary
    ) -> tuple[dict[str, Entry], list[Note]]:
        subtrees, notes = {}, list(summary.own_notes)
        for name, inode, tracked in summary.subfolders:
            inner = _join(path, name)
            reason = self.foreign.get(inner)
            if inner.count("/") >= MAX_DEPTH:
                reason = f"more than {MAX_DEPTH} folders deep"
            if not reason:
                try:
                    inside = Scope(scope.prefix, scope.ignores, summary.rules, tracked)
                    below = self.visit(folder, inner, inode, inside)
                    subtrees[name] = (trees.FOLDER, below.tree)
                    notes += below.notes
                    continue
                except OSError as error:
                    reason = _why_unread(error, name)
            notes.append(("skipped", inner, reason))
            self.watch.rescan(path)
        return subtrees, notes


class _Reading:
    """One changed folder's files."""

    def __init__(
        self,
        builder: TreeBuilder,
        folder: int,
        path: str,
        scope: Scope,
        mode: int,
        old: bytes | None,
    ) -> None:
        self._builder, self._folder, self._path, self._scope = builder, folder, path, scope
        self._is_public = mode & 0o044
        self._statuses = {status[0]: status for status in marshal.loads(old)[1]} if old else {}
        self._entries: dict[str, Entry] = builder.cache.files(path) if old else {}
        self._racy: set[str] = set()
        self._unread: set[str] = set()
        self.rules = scope.rules
        self.linked = False
        self.notes: list[Note] = []
        self.subfolders: list[tuple[str, int, str | None]] = []

    def read(self, statuses: list[Status], tracked: dict[str, Entry]) -> dict[str, Entry]:
        listed = {status[0]: status for status in statuses if status[0] != ".git"}
        if gitignore := listed.get(".gitignore"):
            self._read_rules(gitignore)
        inside = self._path[len(self._scope.prefix) :].lstrip("/")
        untracked = (_join(inside, name) for name in listed if name not in tracked)
        ignored = {path.rpartition("/")[2] for path in self._scope.ignores.matching(untracked)}
        files = {}
        for name, status in listed.items():
            if name in ignored:
                continue
            _, mode, _, _, size, inode, _ = status
            if not size and name not in tracked and self._is_placeholder(name):
                continue
            if self._is_public and not mode & 0o077:
                self._note("private", name, None)
            if name.lower() == ".git":
                self._note("skipped", name, "a name that git reserves")
            elif stat.S_ISDIR(mode):
                self.subfolders.append((name, inode, trees.subtree(tracked.get(name))))
                if not mode & stat.S_IWUSR:
                    self._note("read_only", name, None)
            elif not disk.is_saveable(mode):
                self._note("skipped", name, "a socket, pipe or device")
            elif size > self._builder.size_limit and tracked.get(name, [INCLUDED])[0] == INCLUDED:
                self._note("skipped", name, too_large(self._builder.size_limit))
            elif entry := self._entry(status):
                files[name] = entry
        for name in listed:
            if name.endswith(_JOURNALS):
                self._keep_together(name.rpartition("-")[0], listed, files)
        self._builder.tally.add(len(files))
        return files

    @property
    def has_unread(self) -> bool:
        return bool(self._unread)

    def without_racy(self, statuses: list[Status], began: int) -> list[Status]:
        """Blank the statuses of racily clean files, as git does, so that they are read again."""
        return [
            s
            if is_past_racy(s[2], began) and s[0] not in self._racy
            else (s[0], s[1], -1, 0, 0, s[5], s[6])
            for s in statuses
        ]

    def _read_rules(self, status: Status) -> None:
        if stat.S_ISFIFO(status[1]):
            place = self._builder.root / self._path / ".gitignore"
            raise GembaError("bad_gitignore", f"{place} is a pipe, which hangs git.", "Remove it.")
        if stat.S_ISREG(status[1]) and (entry := self._entry(status)):
            self.rules = hashlib.sha256(os.fsencode(f"{self.rules} {entry[1]}")).hexdigest()[:24]
            self.notes.append(("gitignores", self._path, entry[1]))

    def _entry(self, status: Status) -> Entry | None:
        name, mode, ctime, mtime, size, inode, links = status
        builder, path, old = self._builder, _join(self._path, name), self._statuses.get(name)
        if links > 1:  # A write through the other name is reported only to the other folder.
            self.linked = True
            if (
                builder.changed is not None
                and not builder.swept
                and (not old or old[5:] != status[5:])
            ):
                raise NeedsFullScan
        if path in builder.mapped:
            self._racy.add(name)
        elif status == old and name in self._entries:
            return self._entries[name]
        elif builder.seeds and (oid := builder.seeds.oid(path, ctime, mtime, size, inode)):
            return disk.mode_of(mode), oid
        for pause in (0.01, 0.05, 0):
            try:
                return disk.read_entry(builder.objects, self._folder, name, mode, save=True)
            except FileChanging:
                self._racy.add(name)
                time.sleep(pause)
            except OSError as error:
                self._skip(name, _why_unread(error, name))
                return None
        self._skip(name, _BUSY)
        return None

    def _keep_together(
        self, database: str, listed: dict[str, Status], files: dict[str, Entry]
    ) -> None:
        """Skip a database with its journals, unless all held still. A mixture would be corrupt."""
        group = [database + end for end in ("", *_JOURNALS) if database + end in listed]
        now = {name: disk.status(self._folder, name) for name in group}
        held_still = all(s and s.st_ctime_ns == listed[name][2] for name, s in now.items())
        if database in listed and (not held_still or database in self._unread):
            for name in (*group, f"{database}-shm"):
                if files.pop(name, None):
                    self._skip(name, _BUSY)

    def _is_placeholder(self, name: str) -> bool:
        found = disk.status(self._folder, name)
        return found is not None and is_placeholder(_join(self._path, name), found)

    def _skip(self, name: str, reason: str) -> None:
        """List a file as not saved, and try it again next time."""
        self._racy.add(name)
        self._unread.add(name)
        self._note("skipped", name, reason)

    def _note(self, kind: str, name: str, value: Any) -> None:
        self.notes.append((kind, _join(self._path, name), value))


def is_past_racy(ctime: int, now: int) -> bool:
    """Whether another write must give a different ctime. Some file systems count in seconds."""
    return ctime + (30_000_000 if ctime % 10**9 else 2 * 10**9) < now


def too_large(limit: int) -> str:
    return f"untracked and larger than {limit // 2**20} MB"


def _why_unread(error: OSError, name: str) -> str:
    """Say why a path was not read. A fault of anything but the path itself is raised."""
    if isinstance(error, PermissionError) and "/" not in str(error.filename or "/"):
        return "no permission to read it"
    if error.filename == name and error.errno in (*_GONE, errno.EINVAL):
        return "removed or replaced while it was being read"
    raise error


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
