"""A repository's staged state, as trees: reading it from the index, and writing it back."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import NamedTuple

from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.objects import Objects, sizes_of
from gemba_tasks.checkpoints.packs import import_blobs
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.store import WORKTREE_SECONDS, IsolatedGit
from gemba_tasks.checkpoints.trees import Entry
from gemba_tasks.core.files import write_atomically
from gemba_tasks.scm.git import GitError

_RAW = re.compile(r":\d+ (\d+) \w+ (\w+) (\w)\0([^\0]+)\0")
_UNMERGED = re.compile(r"(\d+) (\w+) (\d)\t([^\0]+)\0")
INTENDED = 4


class Staged(NamedTuple):
    stages: Sequence[str | None] = (None,) * 5
    """A tree for stage 0, for each side of a conflict, and for paths added with `git add -N`."""
    complete: bool = True
    """Whether the store holds every blob. A partial clone lacks some itself."""

    @property
    def conflicted(self) -> bool:
        return any(self.stages[1:INTENDED])

    def tracked(self, objects: Objects) -> str | None:
        """Return one tree with every path in the index."""
        tree = self.stages[0]
        for other in self.stages[1:]:
            tree = trees.edit_tree(objects, tree, trees.files_of(objects, other))
        return tree


def read_staged(objects: Objects, repo: Repo, view: IsolatedGit, earlier: Staged) -> Staged | None:
    """Save the index in `view`, from its difference to `earlier`. None if git cannot read it."""
    base = earlier.stages[0] or objects.name(b"", "tree")
    blank = objects.name(b"")
    others: dict[int, dict[str, Entry]] = defaultdict(dict)
    try:
        edits, unmerged = _compare(view, base, "--ita-visible-in-index")
        if any(entry and entry[1] == blank for entry in edits.values()):
            real = _compare(view, base, "--ita-invisible-in-index")[0]
            others[INTENDED] = {path: e for path, e in edits.items() if e and not real.get(path)}
            edits = real
        if unmerged:
            listing = os.fsdecode(view.run("ls-files", "--unmerged", "-z"))
            for mode, oid, stage, path in _UNMERGED.findall(listing):
                others[int(stage)][path] = (mode, oid)
    except GitError:
        return None
    entries = [item for each in others.values() for item in each.items()]
    entries += [(path, entry) for path, entry in edits.items() if entry]
    if any("//" in f"/{path}/" or "/../" in f"/{path}/" for path, _ in entries):
        return None  # Git never writes such a path.
    objects.add(b"")
    blobs = (oid for _, (mode, oid) in entries if mode != trees.SUBMODULE and oid != blank)
    complete = import_blobs(objects, repo, view, blobs) and earlier.complete
    rest = (trees.edit_tree(objects, None, others[stage]) for stage in range(1, 5))
    return Staged((trees.edit_tree(objects, earlier.stages[0], edits), *rest), complete)


def differing_paths(objects: Objects, before: Staged, after: Staged) -> list[str]:
    pairs = zip(before.stages, after.stages, strict=True)
    return sorted({each.path for pair in pairs for each in trees.file_differences(objects, *pair)})


def write_staged(objects: Objects, repo: Repo, wanted: Staged, paths: Sequence[str]) -> None:
    """Give `paths` their entries from `wanted`. The caller holds `index.lock`."""
    assert repo.git_folder
    lookups = [trees.Lookup(objects, tree) for tree in wanted.stages]
    found = [
        (path, stage, entry)
        for stage, lookup in enumerate(lookups)
        for path in paths
        if (entry := lookup.file(path))
    ]
    nothing = "0" * len(objects.name(b""))
    lines = [f"0 {nothing}\t{path}" for path in paths]
    lines += [f"{e[0]} {e[1]} {stage}\t{path}" for path, stage, e in found if stage != INTENDED]
    _return_blobs(objects, repo, {e[1] for _, _, e in found if e[0] != trees.SUBMODULE})
    with repo.view(objects.store) as view:
        draft = view.folder / "index"
        written = draft.stat().st_mtime_ns if draft.exists() else None
        tags = index_tags(view)
        view.run("update-index", "-z", "--index-info", stdin=nul_separated(lines))
        merged = [path for path, stage, _ in found if stage == 0]
        for flag, letters in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
            if flagged := [path for path in merged if tags.get(path, "H") in letters]:
                view.run("update-index", flag, "-z", "--stdin", stdin=nul_separated(flagged))
        _intend(view, {path: entry[0] for path, stage, entry in found if stage == INTENDED})
        index = repo.git_folder / "index"
        write_atomically(index, draft.read_bytes(), mode=draft.stat().st_mode & 0o666, sync=True)
        if written:  # A later time would make git trust entries that it must check.
            os.utime(index, ns=(written, written), follow_symlinks=False)


def index_tags(view: IsolatedGit) -> dict[str, str]:
    """Return the `git ls-files -v` letter of each path that is not an ordinary entry."""
    lines = os.fsdecode(view.run("ls-files", "-v", "-z")).split("\0")[:-1]
    return {line[2:]: line[0] for line in lines if line[0] != "H"}


def nul_separated(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\0" for line in lines))


def _compare(view: IsolatedGit, base: str, option: str) -> tuple[dict[str, Entry | None], bool]:
    asked = ("diff-index", "--cached", "--raw", "-z", "--ignore-submodules=none", option, base)
    rows = _RAW.findall(os.fsdecode(view.run(*asked)))
    edits = {path: None if kind in "DU" else (mode, oid) for mode, oid, kind, path in rows}
    return edits, any(row[2] == "U" for row in rows)


def _intend(view: IsolatedGit, modes: dict[str, str]) -> None:
    """Add intent-to-add entries. Only `git add -N` makes them, so it is shown stand-in files."""
    for path, mode in modes.items():
        stand_in = Path(view.variables["GIT_WORK_TREE"], path)
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        if mode == trees.SYMLINK:
            stand_in.symlink_to("nothing")
        else:
            stand_in.touch(0o755 if mode == trees.EXECUTABLE else 0o644)
    if modes:
        view.run("-c", "core.fileMode=true", "add", "--intent-to-add", "--force", "--no-all", ".")


def _return_blobs(objects: Objects, repo: Repo, oids: set[str]) -> None:
    """Put back staged blobs that the repository has since collected as garbage."""
    if not (folder := repo.object_folder()):
        return
    theirs = IsolatedGit(objects.store.folder, {"GIT_OBJECT_DIRECTORY": str(folder)})
    if lost := sizes_of(objects.store.git, oids - sizes_of(theirs, oids).keys()):
        pack = objects.store.git.run("pack-objects", "--stdout", stdin="\n".join(lost).encode())
        theirs.run("index-pack", "--stdin", stdin=pack)


# About a thousand files. Below that, reading them all is as quick.
_LEAST_INDEX_BYTES = 80_000
_ENTRY = re.compile(r"100\d{3} (\w+) 0\t([^\0]+)\0([^\0]*?)\tflags: \w+\n")
_TIMES = re.compile(r"  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*ino: (\d+)\n.*\n  size: (\d+)")
_CONVERSIONS = ("filter", "ident", "working-tree-encoding")


class Seeds:
    """The blobs that the index vouches for, so that a first scan need not read those files.

    A file must be untouched since git read or wrote it, to the nanosecond, and git must have
    converted nothing. Line endings show in the size; the rest in attributes.
    """

    def __init__(self, objects: Objects, repo: Repo, view: IsolatedGit) -> None:
        self._written = (view.folder / "index").stat().st_mtime_ns
        rows = _ENTRY.findall(os.fsdecode(view.run("ls-files", "--stage", "--debug", "-z")))
        with ThreadPoolExecutor(1) as pool:
            converted = pool.submit(copy_context().run, _converted, repo, view, rows)
            self._sizes = objects.sizes(row[0] for row in rows)
            self._entries = {path: (oid, times) for oid, path, times in rows}
        for path in converted.result():
            self._entries.pop(path, None)

    def oid(self, path: str, ctime: int, mtime: int, size: int, inode: int) -> str | None:
        oid, times = self._entries.get(path, ("", ""))
        if self._sizes.get(oid) != size or ctime >= self._written:
            return None
        if not (recorded := _TIMES.match(times)):
            return None
        now = (*divmod(ctime, 10**9), *divmod(mtime, 10**9), inode % 2**32, size)
        return oid if tuple(map(int, recorded.groups())) == now else None


def find_seeds(objects: Objects, repo: Repo, view: IsolatedGit) -> Seeds | None:
    index = view.folder / "index"
    large = index.exists() and index.stat().st_size >= _LEAST_INDEX_BYTES
    return Seeds(objects, repo, view) if large else None


def _converted(repo: Repo, view: IsolatedGit, rows: list[tuple[str, str, str]]) -> list[str]:
    answer = repo.git(
        *("-C", repo.worktree, "check-attr", "-z", "--stdin", *_CONVERSIONS),
        stdin=nul_separated(row[1] for row in rows),
        timeout=WORKTREE_SECONDS,
        GIT_WORK_TREE=str(repo.worktree),
        GIT_INDEX_FILE=str(view.folder / "no-index"),
        GIT_FLUSH="0",
    )
    words = answer.stdout.split(b"\0")
    found = [p for p, v in zip(words[::3], words[2::3], strict=False) if v != b"unspecified"]
    return [os.fsdecode(path) for path in found]
