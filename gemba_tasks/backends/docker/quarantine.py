"""Taking git objects from a container: copied as plain files, then hashed and checked afresh."""

import mmap
import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import cast

from gemba_tasks.backends.docker.private_git import PrivateGit
from gemba_tasks.core.errors import GembaError
from gemba_tasks.scm.git import GitError, run_git

MAX_BYTES = 8 << 30
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.pack)")


def take_objects(private: PrivateGit, wanted: Collection[str], known: str) -> None:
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


def _repack(private: PrivateGit, folder: Path, revisions: bytes) -> list[Path]:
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


def _copy_object_files(private: PrivateGit, folder: Path) -> None:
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
