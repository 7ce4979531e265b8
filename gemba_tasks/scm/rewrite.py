"""Mending a bead's own commits before they land: signing them, and taking secrets out."""

import os
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gemba_tasks.scm.git import git, run_git
from gemba_tasks.scm.merges import commit_tree, must_sign, tree_of

_LARGEST_SECRET = 1 << 20
_PERSON = re.compile(rb"^(author|committer) (.*?) ?<(.*)> (\d+ [-+]\d+)$", re.MULTILINE)


@dataclass(frozen=True)
class Secrets:
    """Files that no commit may add, known by their paths and by their contents."""

    paths: set[str] = field(default_factory=set)
    blobs: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, root: Path, paths: Collection[str], bases: Sequence[str]) -> Secrets:
        """Describe these files of the main checkout, less what the `bases` already hold."""
        if not paths:
            return cls()
        files = [root / path for path in paths if "\n" not in path and (root / path).is_file()]
        small = (file for file in files if 0 < file.stat().st_size <= _LARGEST_SECRET)
        listing = b"".join(os.fsencode(file) + b"\n" for file in small)
        hashed = run_git(root, "hash-object", "--no-filters", "--stdin-paths", stdin=listing)
        names, blobs = set(paths), set(hashed.stdout.decode().split())
        for base in bases:
            for line in git(root, "ls-tree", "-r", "-z", base).split("\0")[:-1]:
                entry, _, path = line.partition("\t")
                names.discard(path)
                blobs.discard(entry.split()[2])
        return cls(names, blobs)

    def added(self, root: Path, parent: str | None, commit: str) -> dict[str, str]:
        """Return each path where the commit adds one, with the `MODE ID` that was there before."""
        if not (self.paths or self.blobs):
            return {}
        compared = (parent, commit) if parent else ("--root", "--no-commit-id", commit)
        fields = git(root, "diff-tree", "-r", "-z", "--no-renames", *compared).split("\0")
        found = {}
        for change, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, _, old, new, status = change[1:].split()
            if status != "D" and (path in self.paths or new in self.blobs):
                found[path] = f"{old_mode} {old}"
        return found


def own_commits(root: Path, head: str, bases: Sequence[str]) -> dict[str, list[str]]:
    """Return the parents of each commit that neither a base nor a remote has, oldest first."""
    others = ("--not", *bases, "--exclude=*/bead/*", "--exclude=*/epic/*", "--remotes")
    listing = git(root, "rev-list", "--reverse", "--topo-order", "--parents", head, *others)
    return {commit: parents for commit, *parents in map(str.split, listing.splitlines())}


def secrets_in(root: Path, head: str, bases: Sequence[str], secrets: Secrets) -> list[str]:
    """List the paths at which any commit of `head` beyond the bases adds a secret."""
    commits = own_commits(root, head, bases) if secrets.paths else {}
    added = (secrets.added(root, next(iter(up), None), commit) for commit, up in commits.items())
    return sorted({path for paths in added for path in paths})


def mend_commits(root: Path, head: str, bases: Sequence[str], secrets: Secrets) -> str:
    """Return `head` with its own commits free of secrets, and signed if the repository asks.

    Commits that need neither keep their ids. No ref moves.
    """
    sign = must_sign(root)
    if not (sign or secrets.paths):
        return head
    mended: dict[str, str] = {}
    for commit, parents in own_commits(root, head, bases).items():
        header, _, message = run_git(root, "cat-file", "commit", commit).stdout.partition(b"\n\n")
        new_parents = [mended.get(each, each) for each in parents]
        leaked = secrets.added(root, next(iter(new_parents), None), commit)
        if leaked or new_parents != parents or (sign and b"\ngpgsig" not in header):
            tree = _with_entries(root, commit, leaked) if leaked else tree_of(root, commit)
            mended[commit] = commit_tree(
                root, tree, tuple(new_parents), os.fsdecode(message), sign=sign, env=_people(header)
            )
    return mended.get(head, head)


def patched_tree(root: Path, commit: str, patch: str) -> str:
    return _edited_tree(root, commit, ("apply", "--cached", "--whitespace=nowarn"), patch)


def _with_entries(root: Path, commit: str, entries: dict[str, str]) -> str:
    lines = "".join(f"{entry}\t{path}\0" for path, entry in entries.items())
    return _edited_tree(root, commit, ("update-index", "-z", "--index-info"), lines)


def _edited_tree(root: Path, commit: str, edit: Sequence[str], stdin: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        run_git(root, "-c", "core.splitIndex=false", "read-tree", commit, env=index)
        run_git(root, "-c", "core.splitIndex=false", *edit, stdin=os.fsencode(stdin), env=index)
        return run_git(root, "write-tree", env=index).stdout.decode().strip()


def _people(header: bytes) -> dict[str, str]:
    """Return the variables that give a new commit the same author, committer and dates."""
    return {
        f"GIT_{role.decode().upper()}_{name}": os.fsdecode(value)
        for role, *values in _PERSON.findall(header)
        for name, value in zip(("NAME", "EMAIL", "DATE"), values, strict=True)
    }
