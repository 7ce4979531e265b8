"""Keeping what is staged the same in the container and in the host's view of the worktree."""

import hashlib
import os
import tempfile
from collections import defaultdict
from pathlib import Path

from gemba_tasks.backends.docker.private_git import PrivateGit
from gemba_tasks.backends.docker.quarantine import take_objects
from gemba_tasks.core.errors import TransientError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import commit_of, run_git, try_git
from gemba_tasks.scm.layout import linked_worktrees, untrusted_git

# For each path, `MODE ID STAGE` once, or up to three times in a conflict.
Entries = dict[bytes, list[bytes]]

_SUBMODULE = b"160000"
_OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


def sync_index(private: PrivateGit, tip: str, *, host_wins: bool) -> None:
    """Give each side the other's changes. Where both changed a path, the host's holds."""
    own = linked_worktrees(Project(private.repository)).get(private.worktree.resolve())
    if not (own and private.worktree.is_dir()):
        return
    if try_git(own, f"--git-dir={own}", "symbolic-ref", "-q", "HEAD") != private.ref:
        return  # The user has the worktree on another branch, or is rebasing it.
    _sync_operations(private, own, tip, host_wins)

    record = private.folder / "synced-index"
    stamp, _, agreed = (record.read_bytes() if record.exists() else b"").partition(b"\n")
    theirs = private.inside.read("index")
    if stamp == _stamp(own, theirs):
        return
    host = _parse(_listing(private))
    inner = _entries_of_copy(private, theirs)
    if stamp and not host_wins:
        base = _parse(agreed)
        offered = _entries_of_commit(private, tip) if inner is None else inner
        changes = {
            path: offered.get(path, [])
            for path in base.keys() | offered.keys()
            if offered.get(path) != base.get(path) == host.get(path)
        }
        _stage(private, own, changes, tip)
    before_listing = _stamp(own, theirs)
    listing = _listing(private)
    if _parse(listing) != inner:
        _hand_over(private, own, over=theirs)
        before_listing = b"handed over"
    write_atomically(record, before_listing + b"\n" + listing)


def _stamp(own: Path, theirs: bytes) -> bytes:
    ours = (own / "index").read_bytes() if (own / "index").exists() else b""
    return hashlib.sha256(ours + theirs).hexdigest().encode()


def _listing(private: PrivateGit) -> bytes:
    return run_git(private.worktree, "ls-files", "--stage", "-z").stdout


def _parse(listing: bytes) -> Entries:
    entries = defaultdict(list)
    for line in listing.split(b"\0")[:-1]:
        entry, _, path = line.partition(b"\t")
        entries[path].append(entry)
    return dict(entries)


def _entries_of_copy(private: PrivateGit, index: bytes) -> Entries | None:
    """What the container's index lists, or None if it is missing or unreadable."""
    with tempfile.NamedTemporaryFile(dir=private.folder) as copy:
        copy.write(index)
        copy.flush()
        variables = {"GIT_INDEX_FILE": copy.name}
        listed = run_git(private.worktree, "ls-files", "--stage", "-z", env=variables, ok=None)
    return None if listed.returncode else _parse(listed.stdout)


def _entries_of_commit(private: PrivateGit, commit: str) -> Entries:
    tree = _parse(run_git(private.worktree, "ls-tree", "-r", "-z", commit).stdout)
    return {path: [b"%s %s 0" % tuple(entry.split()[::2])] for path, (entry,) in tree.items()}


def _stage(private: PrivateGit, own: Path, changes: Entries, tip: str) -> None:
    if not changes:
        return
    added = [(entry, path) for path, entries in changes.items() for entry in entries]
    blobs = {entry.split()[1].decode() for entry, _ in added if not entry.startswith(_SUBMODULE)}
    take_objects(private, blobs, tip)
    removed = [(b"0 " + b"0" * len(tip), path) for path in changes]
    lines = b"".join(b"%s\t%s\0" % line for line in removed + added)
    if (own / "index.lock").exists():
        raise TransientError(
            "index_locked",
            f"{own / 'index.lock'} exists, so what the container staged cannot be shown.",
            "Wait for the git command that holds it. If none is running, delete that file.",
        )
    untrusted_git(own, private.worktree, "update-index", "-z", "--index-info", stdin=lines)


def _hand_over(private: PrivateGit, own: Path, over: bytes) -> None:
    for part in own.glob("sharedindex.*"):
        private.inside.write(part.name, part.read_bytes())
    if (index := own / "index").exists():
        # Git takes files as new as the index to be possibly changed, so its time must not advance.
        written = index.stat().st_mtime_ns
        private.inside.write("index", index.read_bytes(), over=over, mtime_ns=written)


def _sync_operations(private: PrivateGit, own: Path, tip: str, host_wins: bool) -> None:
    """Mirror a merge, cherry-pick or revert that is under way."""
    for name in _OPERATIONS:
        record = private.folder / f"synced-{name}"
        host, agreed = (
            path.read_text().partition("\n")[0] if path.exists() else None
            for path in (own / name, record)
        )
        inner = private.object_named_in(name)
        if host != inner and (host_wins or host != agreed):
            if host:
                private.inside.write(name, f"{host}\n".encode())
            else:
                private.inside.remove(name)
        elif host != inner:
            take_objects(private, [inner] if inner else [], tip)
            host = inner and commit_of(private.repository, inner)
            _set(own / name, host)
        _set(record, host)


def _set(path: Path, commit: str | None) -> None:
    if commit:
        write_atomically(path, os.fsencode(f"{commit}\n"))
    else:
        path.unlink(missing_ok=True)
