"""Changing a worktree's files. Every step can be repeated, and none follows a symlink."""

import errno
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gemba_tasks.checkpoints import disk, trees
from gemba_tasks.checkpoints.objects import FileChanging, Objects, open_objects
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.trees import Difference, Entry
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import sync_descriptor
from gemba_tasks.core.progress import Tally
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.checkpoints import Part

SAVED_BEADS = "beads-at-checkpoint.jsonl"
_SYNCED_ONE_BY_ONE = 500


def write_files(
    objects: Objects,
    root: Path,
    steps: Sequence[Difference],
    goal: Snapshot,
    tag: str,
    *,
    again: bool,
) -> list[str]:
    """Take the steps, and name the paths left alone because they hold something unexpected.

    New contents are first written beside their places, so a full disk or a damaged store stops
    the work before anything has changed. `tag` names those drafts. `again` is for steps that
    were partly taken, or partly taken the other way.
    """
    with _writable(root, steps, goal.read_only):
        writer = _Writer(objects, root, set(goal.private), sync=len(steps) <= _SYNCED_ONE_BY_ONE)
        return _take_steps(writer, steps, tag, again=again)


def _take_steps(
    writer: _Writer, steps: Sequence[Difference], tag: str, *, again: bool
) -> list[str]:
    drafts = {step: f".gemba-{tag}-{n}" for n, step in enumerate(steps)}
    if again:
        for step, draft in drafts.items():
            writer.discard(step.path, draft)
        steps = writer.still_to_take(steps)
    drafts = {step: drafts[step] for step in steps if _writes_file(step)}
    try:
        for step, draft in drafts.items():
            writer.draft(step, draft)
        if not writer.sync:
            os.sync()
        for step in reversed(steps):
            if not step.after:
                writer.remove(step)
        for step in steps:
            if step in drafts:
                writer.place(step, drafts[step])
                del drafts[step]
            elif step.after:
                writer.make_folder(step.path)
    finally:
        for step, draft in drafts.items():
            writer.discard(step.path, draft)
    if not writer.sync:
        os.sync()
    return writer.surprises


class _Writer:
    def __init__(self, objects: Objects, root: Path, private: set[str], *, sync: bool) -> None:
        self._objects, self._root, self._private = objects, root, private
        self._drafted_beside: dict[str, str] = {}
        self._tally = Tally("Restored")
        self.sync = sync
        self.surprises: list[str] = []

    def draft(self, step: Difference, draft: str) -> None:
        assert step.after
        mode, oid = step.after
        with disk.nearest_folder(self._root, step.path) as (folder, names):
            self._drafted_beside[draft] = step.path.rsplit("/", len(names) - 1)[0]
            if mode == trees.SYMLINK:
                os.symlink(self._objects.read(oid), draft, dir_fd=folder)
                return
            old = disk.status(folder, names[0]) if len(names) == 1 else None
            kept = old if old and stat.S_ISREG(old.st_mode) else None
            wanted = self._permissions(step.path, folder, mode == trees.EXECUTABLE, kept)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, wanted, dir_fd=folder), "wb") as file:
                if kept:
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), kept.st_uid, kept.st_gid)
                    os.fchmod(file.fileno(), wanted)
                self._objects.stream(oid, file.write)
                file.flush()
                self._sync(file.fileno())
        self._tally.add()

    def still_to_take(self, steps: Sequence[Difference]) -> list[Difference]:
        """Leave out the files that are in place, and the removals that have been made."""
        spellings, placed, left = disk.Spellings(self._root), set(), []
        for step in steps:
            with disk.nearest_folder(self._root, step.path) as (folder, names):
                found = disk.status(folder, names[0]) if len(names) == 1 else None
                # Under another spelling it is another step's file, on a disk that ignores case.
                if not found or spellings.on_disk(step.path) != step.path:
                    left += [step] if step.after else []
                elif _writes_file(step) and self._entry(folder, names[0], found) == step.after:
                    placed.add(step.path)
                else:
                    left.append(step)
        return [step for step in left if step.path not in placed]

    def discard(self, path: str, draft: str) -> None:
        for beside in filter(None, (path, *trees.ancestors(path))):
            with (
                disk.nearest_folder(self._root, beside) as (folder, _),
                suppress(FileNotFoundError),
            ):
                os.unlink(draft, dir_fd=folder)

    def remove(self, step: Difference) -> None:
        with disk.nearest_folder(self._root, step.path) as (folder, names):
            if len(names) > 1 or not (found := disk.status(folder, names[0])):
                return
            if step.is_folder:
                self._remove_if_empty(folder, names[0])
            elif self._entry(folder, names[0], found) == step.before:
                os.unlink(names[0], dir_fd=folder)
            elif not disk.is_folder(found):  # A folder is one that a later step has made already.
                self.surprises.append(step.path)
            self._sync(folder)

    def make_folder(self, path: str) -> None:
        """Make a folder. One that is there under another spelling, with kept files, is renamed."""
        with disk.nearest_folder(self._root, path) as (folder, names):
            if (
                len(names) == 1
                and (found := disk.status(folder, names[0]))
                and disk.is_folder(found)
            ):
                spelled = disk.Spellings(self._root).on_disk(path).rpartition("/")[2]
                if spelled != names[0]:
                    os.rename(spelled, names[0], src_dir_fd=folder, dst_dir_fd=folder)
        with self._parent(f"{path}/x"):
            pass

    def place(self, step: Difference, draft: str) -> None:
        name = step.path.rpartition("/")[2]
        with (
            disk.nearest_folder(self._root, self._drafted_beside[draft]) as (source, _),
            self._parent(step.path) as folder,
        ):
            found = None if folder is None else disk.status(folder, name)
            there = self._entry(folder, name, found) if found and folder is not None else None
            if folder is not None and (not found or (there and there == step.before)):
                os.rename(draft, name, src_dir_fd=source, dst_dir_fd=folder)
                self._sync(folder)
                return
            os.unlink(draft, dir_fd=source)
            if there != step.after:
                self.surprises.append(step.path)

    @contextmanager
    def _parent(self, path: str) -> Iterator[int | None]:
        """Open the folder for `path`, making it if need be. None if a file is in the way."""
        while True:
            with disk.nearest_folder(self._root, path) as (folder, names):
                if len(names) == 1 or disk.status(folder, names[0]):
                    yield folder if len(names) == 1 else None
                    return
                missing = path.rsplit("/", len(names) - 1)[0]
                os.mkdir(names[0], self._permissions(missing, folder, True, None), dir_fd=folder)
                self._sync(folder)

    def _permissions(self, path: str, folder: int, runs: bool, old: os.stat_result | None) -> int:
        """Choose a mode: the replaced file's or else the folder's, and private if it was."""
        bits = (old.st_mode if old else os.fstat(folder).st_mode | 0o600) & 0o666
        if trees.is_under(path, self._private):
            bits &= 0o700
        return bits | 0o100 | (bits & 0o444) >> 2 if runs else bits

    def _entry(self, folder: int, name: str, found: os.stat_result) -> Entry | None:
        if not disk.is_saveable(found.st_mode):
            return None
        with suppress(FileChanging):
            return disk.read_entry(self._objects, folder, name, found.st_mode, save=False)
        return None

    def _remove_if_empty(self, folder: int, name: str) -> None:
        try:
            os.rmdir(name, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.EBUSY):
                raise

    def _sync(self, descriptor: int) -> None:
        if self.sync:
            sync_descriptor(descriptor)


@contextmanager
def _writable(
    root: Path, steps: Sequence[Difference], read_only: Collection[str]
) -> Iterator[None]:
    """Let the steps change read-only folders. Those, and any in `read_only`, end up read-only."""
    folders = {folder for step in steps for folder in trees.ancestors(step.path)}
    folders |= {step.path for step in steps if step.is_folder}
    unlocked = {folder for folder in sorted(folders) if _set_writable(root, folder, True)}
    try:
        yield
    finally:
        for folder in unlocked | folders.intersection(read_only):
            _set_writable(root, folder, False)


def _set_writable(root: Path, path: str, writable: bool) -> bool:
    """Give or take the right to write in a folder, and say whether that changed it."""
    with (
        suppress(PermissionError),
        disk.nearest_folder(root, os.path.join(path, "x")) as (folder, names),
    ):
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        if len(names) == 1 and bool(mode & stat.S_IWUSR) != writable:
            os.fchmod(folder, mode | stat.S_IWUSR if writable else mode & ~0o222)
            return True
    return False


def _writes_file(step: Difference) -> bool:
    return step.after is not None and not step.is_folder


def export(project: Project, part: Part, folder: Path, beads: str | None = None) -> int:
    """Write one worktree's files to a new folder, and return their number.

    The blob `beads` goes in `SAVED_BEADS` unless it is one of the files, which bd's beads are not.
    """
    is_new = not folder.exists()
    if not is_new and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused("not_empty", f"{folder} already exists.", "Name a new or empty folder.")
    with open_objects(project) as objects:
        snapshot = Snapshot.load(objects, part.snapshot)
        steps = list(trees.differences(objects, None, snapshot.files))
        if beads and not any(
            s.path == SAVED_BEADS or (s.after and s.after[1] == beads) for s in steps
        ):
            steps.append(Difference(SAVED_BEADS, None, (trees.FILE, beads)))
        # Files of a private worktree rely on its folder to keep others out.
        hidden = part.worktree.is_dir() and not part.worktree.stat().st_mode & 0o077
        folder.mkdir(0o700 if hidden else 0o777, parents=True, exist_ok=True)
        try:
            write_files(objects, folder, steps, snapshot, "export", again=False)
        except BaseException:
            if is_new:
                shutil.rmtree(folder, ignore_errors=True)
            raise
    return sum(not step.is_folder for step in steps)
