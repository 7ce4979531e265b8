"""Keeping the branch and the index the same in a container's git folder and in the repository.

Objects from the container pass through a quarantine: they are copied as plain files, then hashed
and checked afresh.
"""

import hashlib
import mmap
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import cast

from pydantic import BaseModel

from gemba_tasks.backends.docker.container_git import ContainerGit
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import GitError, commit_of, git, is_ancestor, run_git, try_git
from gemba_tasks.scm.layout import linked_worktrees, untrusted_git
from gemba_tasks.scm.sandboxed import mark_sandboxed

KEPT_REFS = "refs/gemba/kept"
MAX_STRAY_TIPS = 100

_SHOWN = ("refs/heads", "refs/tags", "refs/remotes")
_LIST_REFS = ("for-each-ref", "--format=%(refname) %(objectname)", *_SHOWN)
# For each path, `MODE ID STAGE` once, or up to three times in a conflict.
Entries = dict[bytes, list[bytes]]
_SUBMODULE = b"160000"
_OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
MAX_BYTES = 8 << 30
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.pack)")


class Agreed(BaseModel):
    """What both sides held after the last sync."""

    version: int = 1
    tip: str | None = None
    shown: dict[str, str] = {}
    """The host's refs, as the container was shown them."""
    examined: set[str] = set()
    """Tips of the container's other refs that have been looked at."""


def sync_git(private: ContainerGit) -> None:
    """Make the branch and the index the same on both sides. It needs no engine."""
    with private.locked():
        private.create()
        record = private.folder / "synced.json"
        agreed = Agreed.model_validate_json(record.read_bytes()) if record.exists() else Agreed()
        listing = git(private.repository, *_LIST_REFS)
        host_refs = dict(line.split(" ") for line in listing.split("\n") if line)
        if not private.branch:
            _show(private, host_refs, agreed.shown)
            write_atomically(record, Agreed(shown=host_refs).model_dump_json().encode())
            _show_detached(private)
            return
        inner_refs = private.refs()
        host, inner = host_refs.pop(private.ref, None), inner_refs.pop(private.ref, None)

        tip = _settle_branch(private, agreed.tip, host, inner)
        overruled = inner not in (tip, agreed.tip)
        strays = set(inner_refs.values()) - set(agreed.shown.values())
        for stray in islice(strays - agreed.examined, MAX_STRAY_TIPS):
            # A side branch that is broken must not hold back the bead's own.
            with suppress(GembaError):
                _keep(private, stray, tip)
            agreed.examined.add(stray)
        if host_refs != agreed.shown:
            _show(private, host_refs, agreed.shown)
        settled = Agreed(tip=tip, shown=host_refs, examined=agreed.examined & strays)
        write_atomically(record, settled.model_dump_json().encode())
        _sync_index(private, tip, host_wins=overruled)


def _show_detached(private: ContainerGit) -> None:
    """Give the container the host's HEAD and index. Without a branch, nothing comes back."""
    if own := linked_worktrees(Project(private.repository)).get(private.worktree.resolve()):
        mark_sandboxed(own)  # The checkout may have been made anew.
        private.inside.make_folder("refs")
        private.inside.write("HEAD", (own / "HEAD").read_bytes())
        _hand_over(private, own, over=private.inside.read("index"))


def _settle_branch(
    private: ContainerGit, base: str | None, host: str | None, inner: str | None
) -> str:
    """Move whichever side is behind, and return the commit that both then hold."""
    repository = private.repository
    if inner and inner not in (base, host) and (known := host or base):
        _take_objects(private, [inner], known)
        if not host or host == base or _in_order(private, base, host, inner):
            reason = ("-m", "gemba: committed in a container")
            git(repository, "update-ref", *reason, private.ref, inner, host or "")
            _drop_kept_within(private, inner)
            return inner
        _keep(private, inner, host)
    if not (tip := host or inner):
        raise GembaError(
            "branch_missing", f"the branch {private.branch} is gone.", "Dispatch the bead again."
        )
    if inner != tip:
        loose = private.inside.read(private.ref)
        # If the container has committed since its refs were read, the write is refused.
        expected = f"{inner}\n".encode() if inner and loose else loose
        private.inside.write(private.ref, f"{tip}\n".encode(), over=expected)
    return tip


def _in_order(private: ContainerGit, base: str | None, host: str, inner: str) -> bool:
    """Whether the host only moved forward, to a commit that the container has built on."""
    steps = ((base or host, host), (host, inner))
    return all(is_ancestor(private.repository, older, newer) for older, newer in steps)


def _keep(private: ContainerGit, stray: str, tip: str) -> None:
    """Give a ref of Gemba's own to a commit that no branch on the host holds."""
    _take_objects(private, [stray], tip)
    commit = commit_of(private.repository, stray)
    held = ("--not", "--branches", "--tags", "--remotes", f"--glob={KEPT_REFS}")
    if commit and git(private.repository, "rev-list", "-1", commit, *held):
        name = f"{KEPT_REFS}/{private.branch}/{commit[:12]}"
        _drop_kept_within(private, commit, create=name)
        progress.report(f"Kept a commit that is not on {private.branch} as {name}")


def _drop_kept_within(private: ContainerGit, commit: str, create: str | None = None) -> None:
    """Delete the kept refs that `commit` contains. With `create`, that ref takes their place."""
    listing = ("for-each-ref", f"--merged={commit}", "--format=delete %(refname)")
    steps = run_git(private.repository, *listing, f"{KEPT_REFS}/{private.branch}").stdout
    steps += os.fsencode(f"update {create} {commit}\n") if create else b""
    if steps:
        run_git(private.repository, "update-ref", "--stdin", stdin=steps)


def _show(private: ContainerGit, refs: Mapping[str, str], before: Mapping[str, str]) -> None:
    """Let the container read the host's other branches and tags, beside refs of its own."""
    packed = private.inside.read("packed-refs")
    own = {name: value for name, value in private.packed_refs().items() if name not in before}
    lines = (f"{value} {name}\n" for name, value in sorted((own | dict(refs)).items()))
    private.inside.write("packed-refs", os.fsencode("".join(lines)), over=packed)


def _sync_index(private: ContainerGit, tip: str, *, host_wins: bool) -> None:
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


def _listing(private: ContainerGit) -> bytes:
    return run_git(private.worktree, "ls-files", "--stage", "-z").stdout


def _parse(listing: bytes) -> Entries:
    entries = defaultdict(list)
    for line in listing.split(b"\0")[:-1]:
        entry, _, path = line.partition(b"\t")
        entries[path].append(entry)
    return dict(entries)


def _entries_of_copy(private: ContainerGit, index: bytes) -> Entries | None:
    """What the container's index lists, or None if it is missing or unreadable."""
    with tempfile.NamedTemporaryFile(dir=private.folder) as copy:
        copy.write(index)
        copy.flush()
        variables = {"GIT_INDEX_FILE": copy.name}
        listed = run_git(private.worktree, "ls-files", "--stage", "-z", env=variables, ok=None)
    return None if listed.returncode else _parse(listed.stdout)


def _entries_of_commit(private: ContainerGit, commit: str) -> Entries:
    tree = _parse(run_git(private.worktree, "ls-tree", "-r", "-z", commit).stdout)
    return {path: [b"%s %s 0" % tuple(entry.split()[::2])] for path, (entry,) in tree.items()}


def _stage(private: ContainerGit, own: Path, changes: Entries, tip: str) -> None:
    if not changes:
        return
    added = [(entry, path) for path, entries in changes.items() for entry in entries]
    blobs = {entry.split()[1].decode() for entry, _ in added if not entry.startswith(_SUBMODULE)}
    _take_objects(private, blobs, tip)
    removed = [(b"0 " + b"0" * len(tip), path) for path in changes]
    lines = b"".join(b"%s\t%s\0" % line for line in removed + added)
    if (own / "index.lock").exists():
        raise TransientError(
            "index_locked",
            f"{own / 'index.lock'} exists, so what the container staged cannot be shown.",
            "Wait for the git command that holds it. If none is running, delete that file.",
        )
    untrusted_git(own, private.worktree, "update-index", "-z", "--index-info", stdin=lines)


def _hand_over(private: ContainerGit, own: Path, over: bytes) -> None:
    for part in own.glob("sharedindex.*"):
        private.inside.write(part.name, part.read_bytes())
    if (index := own / "index").exists():
        # Git takes files as new as the index to be possibly changed, so its time must not advance.
        written = index.stat().st_mtime_ns
        private.inside.write("index", index.read_bytes(), over=over, mtime_ns=written)


def _sync_operations(private: ContainerGit, own: Path, tip: str, host_wins: bool) -> None:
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
            _take_objects(private, [inner] if inner else [], tip)
            host = inner and commit_of(private.repository, inner)
            _set(own / name, host)
        _set(record, host)


def _set(path: Path, commit: str | None) -> None:
    if commit:
        write_atomically(path, os.fsencode(f"{commit}\n"))
    else:
        path.unlink(missing_ok=True)


def _take_objects(private: ContainerGit, wanted: Collection[str], known: str) -> None:
    """Store the `wanted` objects, and all that they need beyond commit `known`, on the host."""
    if not wanted:
        return
    revisions = "".join(f"{name}\n" for name in [*wanted, f"^{known}"]).encode()
    try:
        with tempfile.TemporaryDirectory(prefix="quarantine-", dir=private.folder) as folder:
            for pack in _repack(private, Path(folder), revisions):
                _unpack(private.repository, pack)
        whole = ("rev-list", "--objects", "--quiet", "--stdin")
        run_git(private.repository, *whole, stdin=revisions)
    except GitError as error:
        raise GembaError(
            "container_git_damaged",
            f"what the container stored for {private.branch} fails git's checks, so it was not"
            f" taken: {error.message}",
            f"The files are still in {private.worktree}. End the session and commit them there.",
        ) from error


def _repack(private: ContainerGit, folder: Path, revisions: bytes) -> list[Path]:
    objects = folder / "objects"
    (objects / "info").mkdir(parents=True)
    (objects / "info/alternates").write_bytes(os.fsencode(private.shared / "objects") + b"\n")
    _copy_object_files(private, folder)
    quarantined = {"GIT_OBJECT_DIRECTORY": str(objects)}
    for pack in objects.glob("pack/*.pack"):
        # A broken pack gets no index, and matters only if something wanted was in it.
        run_git(private.repository, "index-pack", pack, env=quarantined, ok=None)
    options = ("-q", "--revs", "--local", "--non-empty", "--window=0", "--compression=1")
    packing = ("pack-objects", *options, folder / "wanted")
    run_git(private.repository, *packing, stdin=revisions, env=quarantined)
    return list(folder.glob("wanted-*.pack"))


def _copy_object_files(private: ContainerGit, folder: Path) -> None:
    room = MAX_BYTES
    for name in private.inside.files("objects"):
        if not _OBJECT_FILE.fullmatch(name) or (private.shared / name).exists():
            continue
        with private.inside.open(name) as source:
            if not source:
                continue
            size = os.fstat(source.fileno()).st_size
            if (room := room - size) < 0:
                raise GembaError(
                    "container_git_too_large",
                    f"the container wrote more than {MAX_BYTES >> 30} GiB of git objects.",
                    f"The files are still in {private.worktree}. Commit what you need there.",
                )
            (folder / name).parent.mkdir(exist_ok=True)
            with (folder / name).open("wb") as copy:
                while size and (chunk := source.read(min(size, 1 << 20))):
                    size -= copy.write(chunk)


def _unpack(repository: Path, pack: Path) -> None:
    with pack.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        durably = ("-c", "core.fsync=loose-object", "-c", "core.fsyncMethod=batch")
        run_git(repository, *durably, "unpack-objects", "-q", "--strict", stdin=cast(bytes, data))
