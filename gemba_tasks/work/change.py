"""What a bead or an epic has changed, wherever that work is by now. Reading it writes nothing."""

import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import columns, count, first_few, left_out, one_line, spelled_out
from gemba_tasks.ledger import epics, landings, placements, revisions
from gemba_tasks.ledger.evidence import own_span
from gemba_tasks.ledger.sessions import Session, Stage, find_session, sessions_of
from gemba_tasks.scm.branches import branch_tip, default_branch, epic_branch
from gemba_tasks.scm.diffs import LARGEST_FILE_MB, ChangedFile, Diff
from gemba_tasks.scm.git import commit_of, git
from gemba_tasks.scm.history import borrowing, fork_of
from gemba_tasks.scm.layout import common_folder, linked_worktrees, own_folder, untrusted_git
from gemba_tasks.scm.merges import merged_in, try_merge
from gemba_tasks.scm.sandboxed import is_placeholder
from gemba_tasks.scm.submodules import is_populated
from gemba_tasks.work.landing import standing_landings
from gemba_tasks.worktrees.workspace import host_git, uncommitted_in

LARGEST_PATCH_MB = 50
_MB = 1024 * 1024


class Change:
    """One diff or, for a bead that has landed more than once, several in their order."""

    def __init__(
        self,
        name: str,
        diffs: Sequence[Diff],
        scratch: _Scratch | None = None,
        unread: Sequence[ChangedFile] = (),
        *,
        uncommitted: bool = False,
    ) -> None:
        self.name, self.uncommitted = name, uncommitted
        self._scratch, self._unread = scratch, unread
        self._parts = [(each, each.files()) for each in diffs]
        by_path: dict[str, ChangedFile] = {}
        for each in (*(each for _, files in self._parts for each in files), *unread):
            by_path[each.path] = _both(by_path[each.path], each) if each.path in by_path else each
        self.files = sorted(by_path.values(), key=lambda each: each.path)

    @property
    def total(self) -> str:
        added = sum(each.added or 0 for each in self.files)
        removed = sum(each.removed or 0 for each in self.files)
        changed = f"{count(len(self.files), 'file')} changed, +{added:,} -{removed:,}"
        return changed if self.files else "No change"

    def files_in(self, path: str | None) -> list[ChangedFile]:
        """Return those of `files` that are, or were, at this path or in this folder."""
        return [
            each
            for each in self.files
            if path is None
            or any(name and Path(name).is_relative_to(path) for name in (each.path, each.old_path))
        ]

    def stat(self, most: int = 50) -> str:
        """Return a line for each of the first files, and the total."""
        rows = [(_name(each), _amount(each)) for each in self.files[:most]]
        return "\n".join(
            [*columns(rows).splitlines(), *left_out(len(self.files), most), self.total]
        )

    def patch(self, path: str | None = None) -> str:
        """Return the patch of one file or folder, or of all. It says what it leaves out."""
        room, parts = LARGEST_PATCH_MB * _MB, []
        wanted = {each.path for each in self.files_in(path)}
        too_large = [each for each in self._unread if each.path in wanted]
        for diff, files in self._parts:
            chosen: list[ChangedFile] = []
            for each in (each for each in files if each.path in wanted):
                size = 0 if each.added is None else each.size
                fits = size <= room and each.size <= LARGEST_FILE_MB * _MB
                (chosen if fits else too_large).append(each)
                room -= size * fits
            parts.append(diff.patch(chosen))
        names = first_few([f"{_name(each)} ({_amount(each)})" for each in too_large], 20)
        return "".join([*parts, *(f"Too large to show: {each}\n" for each in names)])


class _Scratch:
    """A folder for trees that no commit has. It goes when the last change that uses it does."""

    def __init__(self, project: Project) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gemba-diff-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        objects = common_folder(project) / "objects"
        self.env = {"GIT_OBJECT_DIRECTORY": str(self.folder)} | borrowing(objects)


def change_of(project: Project, reference: str) -> Change:
    """Return the change of an epic, of a bead, or of a session's bead."""
    epic = epics.find(project, reference)
    if epic or landings.tip(project, reference) or branch_tip(project, epic_branch(reference)):
        name, base = (epic.id, epic.options.get("base")) if epic else (reference, None)
        return _of_epic(project, name, base or default_branch(project))
    if placed := placements.of_session(project, reference):
        if not (diffs := _landed(project, placed.bead)):
            find_session(project, placed.session or reference)  # It says which host has the work.
        return Change(placed.bead, diffs)
    try:
        bead = find_session(project, reference).bead
    except Refused as error:
        message = f'no agent has worked on "{reference}".'
        raise Refused("no_change_yet", message, "See which have:  gemba status --all") from error
    return _of_bead(sessions_of(project, bead)[-1])


def _of_epic(project: Project, epic_id: str, base: str) -> Change:
    recorded = landings.tip(project, epic_id)
    head = branch_tip(project, epic_branch(epic_id)) or (
        recorded and commit_of(project.root, recorded)
    )
    if not head:
        raise _gone(epic_id, epic_branch(epic_id))
    landed = [
        it for it in landings.of_epic(project, epic_id) if it.undone_by != landings.ROLLED_BACK
    ]
    fork = fork_of(project, base, head)
    if landed and fork in (None, head):
        fork = landed[-1].onto
    return Change(epic_id, [Diff(project.root, fork or head, head)])


def _of_bead(session: Session) -> Change:
    project, bead = session.project, session.bead
    diffs = _landed(project, bead)
    is_open = not (diffs and session.accepted)
    if span := is_open and own_span(session):
        diffs.append(Diff(project.root, *span))
    elif session.launches and not diffs:
        raise _gone(bead, session.branch)
    scratch, whole, unread = _Scratch(project), None, list[ChangedFile]()
    merged = revisions.commits_to_merge(project, bead, done=True)
    diffs = [_without(each, merged, scratch) for each in diffs]
    if (
        span
        and session.stage is not Stage.CLAIMED
        and session.worktree in linked_worktrees(project)
    ):
        whole, unread = _with_uncommitted(session, diffs[-1], scratch)
    shown = [*diffs[:-1], whole] if whole else diffs
    return Change(bead, shown, scratch, unread, uncommitted=bool(whole))


def _without(diff: Diff, merged: Sequence[str], scratch: _Scratch) -> Diff:
    """Leave out what came with a commit that the bead was told to merge, but for its conflicts."""
    if taken_in := merged_in(diff.root, diff.old, diff.new, merged):
        both = try_merge(diff.root, diff.old, taken_in[-1], scratch.env)
        return replace(diff, old=both.tree, env=scratch.env)
    return diff


def _landed(project: Project, bead_id: str) -> list[Diff]:
    standing = reversed(standing_landings(project, bead_id))
    return [Diff(project.root, each.onto, each.commit) for each in standing]


def _with_uncommitted(
    session: Session, committed: Diff, scratch: _Scratch
) -> tuple[Diff | None, list[ChangedFile]]:
    """Extend the diff to the worktree's files, if they differ from its last commit.

    Files that are too large to show are not read, and are returned beside it.
    """
    project, worktree = session.project, session.worktree
    head = host_git(project, worktree, "rev-list", "-1", "--ignore-missing", "HEAD", "--").strip()
    kept, gone, unread = [], [], []
    for path in (each.rstrip("/") for each in uncommitted_in(project, worktree)):
        status = _status_of(worktree, path)
        if is_populated(worktree, path):
            continue  # What is uncommitted in a submodule belongs to another repository.
        if not status:
            gone.append(path)
        elif status.st_size > LARGEST_FILE_MB * _MB:
            there = git(project.root, "--literal-pathspecs", "ls-tree", committed.new, "--", path)
            unread.append(
                ChangedFile(path, "modify" if there else "create", None, None, status.st_size)
            )
        elif not is_placeholder(path, status):
            kept.append(path)
    if not (kept or gone or unread) and head == committed.new:
        return None, []
    folder, env = own_folder(project, worktree), scratch.env

    def run(*args: str, paths: Sequence[str] = ()) -> str:
        index, listed = {"GIT_INDEX_FILE": str(scratch.folder / "index")}, "\0".join([*paths, ""])
        whole = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        return untrusted_git(
            folder, worktree, *whole, *args, stdin=os.fsencode(listed), env=env | index
        )

    run("read-tree", head or committed.new)
    run("update-index", "--force-remove", "-z", "--stdin", paths=gone)
    run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=kept)
    return replace(committed, new=run("write-tree").strip(), env=env), unread


def _status_of(worktree: Path, path: str) -> os.stat_result | None:
    """Return the status of a file or a link, if that is at this path and not behind a link."""
    file = worktree / path
    with suppress(OSError):
        status = file.lstat()
        is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        return status if is_file and file.parent.resolve() == file.parent else None
    return None


def _both(earlier: ChangedFile, later: ChangedFile) -> ChangedFile:
    action = earlier.action if later.action == "modify" else later.action
    both = replace(later, action=action, old_path=later.old_path or earlier.old_path)
    if later.added is None or later.removed is None:
        return both
    added, removed = later.added + (earlier.added or 0), later.removed + (earlier.removed or 0)
    return replace(both, added=added, removed=removed)


def _name(file: ChangedFile) -> str:
    name = f"{file.old_path} → {file.path}" if file.old_path else file.path
    return one_line(spelled_out(name).replace("\n", "\\n"), 120)


def _amount(file: ChangedFile) -> str:
    if file.size > LARGEST_FILE_MB * _MB:
        return f"{file.size / _MB:,.0f} MB"
    return "binary" if file.added is None else f"+{file.added:,} -{file.removed:,}"


def _gone(name: str, branch: str) -> Refused:
    message = f"{branch} is gone, and the work of {name} with it."
    return Refused("no_change_yet", message, "A checkpoint may have it:  gemba checkpoint list")
