"""Merging commits without a checkout, so that no working tree or index is touched."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.scm.git import GitError, git, is_ancestor, merge_base, run_git
from gemba_tasks.scm.user_config import STAND_IN_OPTIONS, identity_of


@dataclass(frozen=True)
class Merge:
    parents: tuple[str, str]
    tree: str
    conflicts: list[str] | None
    """The paths in conflict; None if the merge is clean."""


def try_merge(
    root: Path,
    ours: str,
    theirs: str,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Merge:
    """Merge two commits into a tree, and say which paths conflict. No ref moves."""
    merge = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", "--end-of-options")
    done = run_git(root, *merge, ours, theirs, env=env, ok=(0, 1, 129), timeout=timeout)
    if done.returncode == 129:
        raise Refused("git_too_old", "merging beads needs git 2.38 or later.", "Upgrade git.")
    tree, *paths = os.fsdecode(done.stdout).rstrip("\0").split("\0")
    if not tree:  # Status 1 also stands for a commit that does not exist.
        cause = done.stderr.decode(errors="replace").strip()
        raise GitError("git_failed", f"cannot merge {theirs} into {ours}: {cause}", "git fsck")
    # Some conflicts, such as a folder renamed two ways, name no file.
    return Merge((ours, theirs), tree, (paths or ["(folders)"]) if done.returncode else None)


def commit_merge(root: Path, merge: Merge, message: str) -> str:
    return commit_tree(root, merge.tree, merge.parents, message)


def tree_of(root: Path, commit: str) -> str:
    return git(root, "rev-parse", f"{commit}^{{tree}}")


def holds_work_of(root: Path, commit: str, other: str) -> bool:
    """Whether `other` was merged, rebased or squashed into the history of `commit`."""
    if is_ancestor(root, other, commit):
        return True
    fork = merge_base(root, commit, other)
    if fork is None:
        return False
    squashed = commit_tree(root, tree_of(root, other), (fork,), "Compare")
    return any("+" not in git(root, "cherry", commit, each) for each in (squashed, other))


def commit_tree(root: Path, tree: str, parents: tuple[str, ...], message: str) -> str:
    identity = () if identity_of(root, "committer") else STAND_IN_OPTIONS
    options = [word for parent in parents for word in ("-p", parent)]
    done = run_git(root, *identity, "commit-tree", *options, tree, stdin=message.encode())
    return done.stdout.decode().strip()
