"""Merging commits without a checkout, so that no working tree or index is touched."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.scm.git import GitError, git, is_ancestor, merge_base, run_git, try_git
from gemba_tasks.scm.user_config import STAND_IN_OPTIONS, identity_of

_SIGNING_SECONDS = 60
_MOST_CANDIDATES = 200


class CannotSign(GembaError):
    def __init__(self, cause: GembaError) -> None:
        super().__init__(
            "cannot_sign",
            f"commit.gpgsign is on, and a commit could not be signed: {cause.message}",
            "Unlock the key, so that `git commit` asks for nothing, and try again.",
        )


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


def try_revert(root: Path, tip: str, before: str, after: str) -> Merge:
    """Undo on `tip` the change from `before` to `after`, even if those are not in its history."""
    ours, theirs = (
        commit_tree(root, tree_of(root, each), (after,), "Undo") for each in (tip, before)
    )
    return try_merge(root, ours, theirs)


def commit_merge(root: Path, merge: Merge, message: str) -> str:
    return new_commit(root, merge.tree, merge.parents, message)


def conflict_markers(root: Path, tip: str, head: str) -> list[str]:
    """List the files that a merge beyond `tip` left with markers, which git takes as resolved."""
    if not git(root, "rev-list", "--merges", "-1", f"{tip}..{head}"):
        return []
    plain = ("diff-tree", "-r", "-p", "-U0", "--no-prefix", "-G^>>>>>>> ")
    path, found = "", []
    for line in git(root, *plain, tip, head).split("\n"):
        if line.startswith("+++ "):
            path = line[4:].strip()
        elif line.startswith("+>>>>>>> "):
            found.append(path)
    return list(dict.fromkeys(found))


def tree_of(root: Path, commit: str) -> str:
    return git(root, "rev-parse", f"{commit}^{{tree}}")


def changed_paths(root: Path, old: str, new: str) -> list[str]:
    return git(root, "diff-tree", "-r", "-z", "--name-only", old, new).split("\0")[:-1]


def holds_work_of(root: Path, commit: str, other: str) -> bool:
    """Whether `other` was merged, rebased or squashed into the history of `commit`."""
    if is_ancestor(root, other, commit):
        return True
    fork = merge_base(root, commit, other)
    if fork is None:
        return False
    squashed = commit_tree(root, tree_of(root, other), (fork,), "Compare")
    if any("+" not in git(root, "cherry", commit, each) for each in (squashed, other)):
        return True
    # Its patch differs if lines nearby had changed, or if it arrived in parts. But there is still
    # a commit to which merging it adds nothing.
    paths = changed_paths(root, fork, other)
    listing = ("--literal-pathspecs", "rev-list", "--reverse", f"{fork}..{commit}", "--")
    for candidate in git(root, *listing, *paths[:500]).split()[:_MOST_CANDIDATES]:
        merge = try_merge(root, candidate, other)
        if merge.conflicts is None and merge.tree == tree_of(root, candidate):
            return True
    return False


def merged_in(root: Path, old: str, new: str, commits: Sequence[str]) -> list[str]:
    """Return those of `commits` that the work from `old` to `new` has taken in from elsewhere.

    One that was made on top of that work is part of it.
    """
    own = git(root, "rev-list", "--first-parent", f"{old}..{new}").split() if commits else []
    return [
        each
        for each in commits
        if own
        and is_ancestor(root, each, new)
        and not (is_ancestor(root, each, old) or is_ancestor(root, own[-1], each))
    ]


def must_sign(root: Path) -> bool:
    return try_git(root, "config", "--type=bool", "commit.gpgsign") == "true"


def new_commit(root: Path, tree: str, parents: tuple[str, ...], message: str) -> str:
    """Make a commit for a branch, which is signed if the repository asks for that."""
    return commit_tree(root, tree, parents, message, sign=must_sign(root))


def commit_tree(
    root: Path,
    tree: str,
    parents: tuple[str, ...],
    message: str,
    *,
    sign: bool = False,
    env: Mapping[str, str] | None = None,
) -> str:
    identity = () if identity_of(root, "committer") else STAND_IN_OPTIONS
    options = [word for parent in parents for word in ("-p", parent)]
    words = (*identity, "commit-tree", *options, "--gpg-sign" if sign else "--no-gpg-sign", tree)
    try:
        limit = _SIGNING_SECONDS if sign else None
        done = run_git(root, *words, stdin=os.fsencode(message), env=env, timeout=limit)
    except (GitError, TransientError) as error:
        if sign:
            raise CannotSign(error) from error
        raise
    return done.stdout.decode().strip()
