"""Commits as targets, and moving a branch."""

import os
from dataclasses import replace
from pathlib import Path

from gemba_tasks.checkpoints import disk, trees
from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.staged import index_tags, nul_separated, read_staged
from gemba_tasks.checkpoints.trees import SUBMODULE, Entry
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.text import count
from gemba_tasks.scm.status import operation_in


def snapshot_of_commit(objects: Objects, repo: Repo, now: Snapshot, commit: str) -> Snapshot:
    """`now`, with its tracked files as a checkout of `commit` would write them."""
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
        checkouts, skipped = [], dict(now.skipped)
        for path, before, after in trees.file_differences(objects, now.files, wanted.stages[0]):
            if after and after[0] == SUBMODULE:
                if tracked.get(path) != after:
                    skipped[path] = "a submodule, at another commit"
            elif not after:
                if tracked.file(path):
                    edits[path] = None
            elif (before or _is_file(repo.worktree / path)) and not tracked.file(path):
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


def operation_in_progress(repo: Repo) -> str | None:
    return operation_in(repo.git_folder) if repo.git_folder else None


def commits_between(repo: Repo, older: str, newer: str, *more: str) -> list[str]:
    """Each as its short name and subject."""
    asked = ("rev-list", "--no-commit-header", "--format=%h %s", newer, f"^{older}", *more, "--")
    return os.fsdecode(repo.git(*asked).stdout).split("\n")[:-1]


def has_commit(repo: Repo, commit: str) -> bool:
    return repo.ask("cat-file", "-e", f"{commit}^{{commit}}") is not None


def why_branch_stays(repo: Repo, head: str | None, wanted: str | None) -> str | None:
    """The reason that the branch may not move from `head` to `wanted`, if there is one."""
    if not head or not wanted:
        return "it had no commit then, or has none now"
    if operation := operation_in_progress(repo):
        return f"a {operation} is in progress"
    if not has_commit(repo, wanted):
        return f"commit {wanted[:10]} is no longer in the repository"
    unpushed = commits_between(repo, wanted, head, "--not", "--remotes")
    if pushed := [line for line in commits_between(repo, wanted, head) if line not in unpushed]:
        return f"it would lose {count(len(pushed), 'pushed commit')}, the newest being {pushed[0]}"
    return None


def pack_commits(objects: Objects, repo: Repo, older: str, newer: str) -> str:
    """Save the commits that a move takes off their branch, so that undo outlives `git gc`."""
    revisions = f"{newer}\n^{older}\n".encode()
    return objects.add(repo.git("pack-objects", "--revs", "--stdout", stdin=revisions).stdout)


def move_head(objects: Objects, repo: Repo, old: str, new: str, pack: str | None) -> None:
    if repo.head()[0] == new:
        return
    if pack and not has_commit(repo, new):
        repo.git("index-pack", "--stdin", stdin=objects.read(pack))
    if not has_commit(repo, new):
        raise GembaError("commit_lost", f"commit {new} is no longer in the repository.")
    repo.git("update-ref", "-m", "gemba rollback", "HEAD", new, old)


def _checked_out(objects: Objects, repo: Repo, view: Path, paths: list[str]) -> dict[str, Entry]:
    """What git writes for these paths: line endings converted, and the project's filters run."""
    folder = view / "empty"
    if paths:
        repo.git(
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


def _is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)
