"""Bringing a checkout of the user's to a new commit, with what is uncommitted kept on top.

What is staged and what is in the files are each merged with the new commit, away from the
checkout. Only if both are clean is anything written. Doing it twice changes nothing more.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.scm.epic_branches import listed
from gemba_tasks.scm.git import GitError, git, run_git, try_git
from gemba_tasks.scm.layout import linked_worktrees, own_folder
from gemba_tasks.scm.merges import commit_tree, try_merge
from gemba_tasks.scm.status import branch_in, operation_in

_GITLINK = "160000"
_SWITCH = ("read-tree", "-m", "--no-recurse-submodules")


def checkout_on(project: Project, branch: str) -> Path | None:
    """Find where the branch is checked out, and refuse if git is in the middle of something."""
    for path in (project.root, *filter(Path.is_dir, linked_worktrees(project))):
        if branch_in(folder := own_folder(project, path)) == branch:
            if operation := operation_in(folder):
                raise Refused(
                    "operation_in_progress",
                    f"a {operation} of {branch} is in progress in {path}.",
                    "Finish or abort that first. `git status` says how.",
                )
            return path
    return None


def update_checkout(
    project: Project,
    checkout: Path,
    old: str,
    new: str,
    *,
    spared: Collection[str] = (),
    dry_run: bool = False,
) -> None:
    """Bring the files and the index from `old` to `new`, or refuse. The caller moves the branch.

    A file that is `spared` is never written.
    """
    index, changes = own_folder(project, checkout) / "index", _changes(checkout, old, new)
    if (lock := index.with_name("index.lock")).exists():
        raise Refused(
            "index_locked",
            f"{lock} exists, so another git command is at work there.",
            "Let it finish and try again. If no git is running, remove that file yourself.",
        )
    with tempfile.TemporaryDirectory() as folder:
        # With its time, by which git knows which entries it must not trust.
        variables = {"GIT_INDEX_FILE": str(shutil.copy2(index, folder))}

        def in_copy(*words: str, lines: Iterable[str] = ()) -> str:
            stdin = os.fsencode("".join(f"{line}\0" for line in lines))
            done = run_git(
                checkout, "-c", "core.splitIndex=false", *words, stdin=stdin, env=variables
            )
            return done.stdout.decode().strip()

        try:
            staged = in_copy("write-tree")
            written = (
                path
                for path, (before, after, _) in changes.items()
                if _GITLINK not in (before, after) and path not in spared
            )
            options = ("--add", "--remove", "--replace", "--ignore-skip-worktree-entries")
            at_risk = dict.fromkeys(each for path in written for each in _in_place(checkout, path))
            in_copy("update-index", "-q", "--refresh", *options, "-z", "--stdin", lines=at_risk)
            as_merged = (f"{c[1]} {c[2]}\t{path}" for path, c in changes.items() if path in spared)
            in_copy("update-index", "-z", "--index-info", lines=as_merged)
            files = in_copy("write-tree")
            new_files, new_staged = (_on_top(checkout, each, old, new) for each in (files, staged))
            in_copy(*_SWITCH, "-u", "--dry-run", files, new_files)
        except GitError as error:
            raise _in_the_way(checkout, error.message) from error
        if dry_run:
            return
        in_copy(*_SWITCH, "-u", files, new_files)
    git(checkout, *_SWITCH, "-i", staged, new_staged)
    if try_git(checkout, "config", "--type=bool", "core.sparseCheckout") == "true":
        git(checkout, "sparse-checkout", "reapply")
    run_git(checkout, "update-index", "-q", "--refresh", ok=None)


def moved_submodules(root: Path, old: str, new: str) -> list[str]:
    return [path for path, (_, mode, _) in _changes(root, old, new).items() if mode == _GITLINK]


def _changes(root: Path, old: str, new: str) -> dict[str, tuple[str, str, str]]:
    """Return the old mode, the new mode and the new object of each path that differs."""
    fields = git(root, "diff-tree", "-r", "-z", "--ignore-submodules=none", old, new).split("\0")
    facts = (each.lstrip(":").split() for each in fields[::2])
    return {path: (it[0], it[1], it[3]) for path, it in zip(fields[1::2], facts, strict=False)}


def _in_place(checkout: Path, path: str) -> Iterator[str]:
    """List what writing `path` would replace, ignored files too, which git would not spare."""
    for part in (*reversed(Path(path).parents[:-1]), Path(path)):
        if (checkout / part).is_symlink() or not (checkout / part).is_dir():
            yield str(part) if os.path.lexists(checkout / part) else path
            return
    for folder, folders, names in os.walk(checkout / path):
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        yield from (os.path.relpath(f"{folder}/{name}", checkout) for name in (*names, *links))


def _on_top(checkout: Path, tree: str, old: str, new: str) -> str:
    """Return `new` with the changes that `tree` makes to `old`."""
    merge = try_merge(checkout, commit_tree(checkout, tree, (old,), "Uncommitted"), new)
    if merge.conflicts is not None:
        # Git names a file that is in a folder's way FILE~COMMIT.
        paths = [each.removesuffix(f"~{merge.parents[0]}") for each in merge.conflicts]
        raise _in_the_way(checkout, listed([each.removesuffix(f"~{new}") for each in paths]))
    return merge.tree


def _in_the_way(checkout: Path, what: str) -> Refused:
    return Refused(
        "changes_in_the_way",
        f"your uncommitted work in {checkout} conflicts with the merge: {what}",
        "Commit it, and an agent resolves the conflict. Or put it aside. Then merge again.",
    )
