"""The git folder that a container gets in place of the repository's own.

It borrows the repository's objects, read-only. Git on the host never runs in it.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gemba_tasks.backends.docker.untrusted import UntrustedFolder
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import git
from gemba_tasks.scm.layout import common_folder, own_folder
from gemba_tasks.scm.sandboxed import filters_in, mark_sandboxed
from gemba_tasks.scm.user_config import STAND_IN_EMAIL, STAND_IN_NAME, identity_of, users_file

GIT_FOLDER = "/run/gemba/git"
BORROWED_OBJECTS = "/run/gemba/objects"
OBJECT_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")

# Only what decides how files are stored. Remotes, credentials and programs stay outside.
_COPIED_SETTINGS = (
    *("core.autocrlf", "core.eol", "core.filemode", "core.ignorecase", "core.symlinks"),
    *("core.precomposeunicode", "core.sparsecheckout", "core.sparsecheckoutcone"),
    "extensions.objectformat",
)
_FIXED_SETTINGS = {
    "core.repositoryformatversion": "1",
    "core.bare": "false",
    "core.logallrefupdates": "true",
    "core.splitindex": "false",
    "core.checkstat": "minimal",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
# Stands in for Git LFS or git-crypt, without which git would commit the raw content. A file is
# unchanged if it is older than the container's `.git` file, or is just what the index holds.
_UNCHANGED_ONLY = (
    'if [ %f -nt .git ] && [ "$(git hash-object --no-filters -- %f)" != "$(git rev-parse :%f)" ];'
    " then echo %f needs a git filter that does not run in containers >&2; exit 1;"
    " else git cat-file blob :%f; fi"
)


@dataclass(frozen=True)
class ContainerGit:
    folder: Path
    """The host's own folder for this worktree's containers. They cannot write to it."""
    repository: Path
    worktree: Path
    branch: str

    @property
    def inside(self) -> UntrustedFolder:
        return UntrustedFolder(self.folder / "git")

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @cached_property
    def shared(self) -> Path:
        """The repository's git folder."""
        return common_folder(Project(self.repository))

    @property
    def own(self) -> Path:
        """Where the repository keeps the worktree's HEAD and index."""
        return own_folder(Project(self.repository), self.worktree)

    def create(self, hidden: Iterable[str] = ()) -> None:
        """Lay the folder out, unless it is there. Refs and the index come with the first sync."""
        self.inside.path.mkdir(parents=True, exist_ok=True)
        if self.inside.read("HEAD"):
            return
        (self.folder / "gitfile").write_text(f"gitdir: {GIT_FOLDER}\n")
        settings = _settings_of(self.worktree)
        mark_sandboxed(self.own)
        excludes = [users_file(settings, "excludesfile", "ignore"), self.shared / "info/exclude"]
        attributes = [users_file(settings, "attributesfile", "attributes")]
        files = {
            "config": _config_text(self._settings_inside(settings)),
            "objects/info/alternates": f"{BORROWED_OBJECTS}\n".encode(),
            "info/exclude": _joined(excludes) + os.fsencode("".join(f"\n/{p}" for p in hidden)),
            "info/attributes": _joined([*attributes, self.shared / "info/attributes"]),
            "info/sparse-checkout": _joined([self.own / "info/sparse-checkout"]),
            "shallow": _joined([self.shared / "shallow"]),
        }
        for name, content in files.items():
            if content:
                self.inside.write(name, content)
        self.inside.write("HEAD", f"ref: {self.ref}\n".encode())

    def further_objects(self) -> list[str]:
        """The folders that the repository itself borrows objects from."""
        if not (self.shared / "objects/info/alternates").exists():
            return []
        counts = git(self.repository, "-c", "core.quotePath=false", "count-objects", "-v")
        return re.findall("^alternate: (/.*)$", counts, re.MULTILINE)

    def packed_refs(self) -> dict[str, str]:
        lines = os.fsdecode(self.inside.read("packed-refs")).splitlines()
        pairs = (line.partition(" ") for line in lines)
        return {name: value for value, _, name in pairs if OBJECT_ID.fullmatch(value)}

    def refs(self) -> dict[str, str]:
        """What each ref in the container claims to point at, a detached HEAD included."""
        loose = (name for name in self.inside.files("refs") if not name.endswith(".lock"))
        claims = {name: self.object_named_in(name) for name in [*loose, "HEAD"]}
        return self.packed_refs() | {name: value for name, value in claims.items() if value}

    def object_named_in(self, name: str) -> str | None:
        found = OBJECT_ID.fullmatch(os.fsdecode(self.inside.read(name, 4096)).partition("\n")[0])
        return found[0] if found else None

    def forget_locks(self) -> None:
        """Remove the locks of a git that was killed. Only for when no container is running."""
        with self.locked():
            for name in ("index", "HEAD", "packed-refs", self.ref):
                self.inside.remove(f"{name}.lock")

    def locked(self) -> AbstractContextManager[bool]:
        """Be the only one on the host to work on this folder."""
        return locked(self.folder / Lock.CONTAINER_GIT)

    def _settings_inside(self, host: Mapping[str, str]) -> dict[str, str]:
        settings = _FIXED_SETTINGS | {key: host[key] for key in _COPIED_SETTINGS if key in host}
        for role in ("author", "committer"):
            name, email = identity_of(self.worktree, role) or (STAND_IN_NAME, STAND_IN_EMAIL)
            settings |= {f"{role}.name": name, f"{role}.email": email}
        settings |= {f"user.{key}": settings[f"author.{key}"] for key in ("name", "email")}
        for name in filters_in(host):
            if host.get(f"{name}.required", "false").lower() not in ("false", "no", "off", "0"):
                stand_in = {"clean": _UNCHANGED_ONLY, "smudge": "cat", "required": "true"}
                settings |= {f"{name}.{key}": value for key, value in stand_in.items()}
        return settings


def _settings_of(checkout: Path) -> dict[str, str]:
    entries = git(checkout, "config", "--list", "-z").split("\0")
    return {key: value for key, _, value in (entry.partition("\n") for entry in entries)}


def _joined(paths: Iterable[Path]) -> bytes:
    return b"\n".join(path.read_bytes() for path in paths if path.is_file())


def _config_text(settings: Mapping[str, str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gemba-config-") as folder:
        for key, value in settings.items():
            git(Path(folder), "config", "--file", "config", "--", key, value)
        return Path(folder, "config").read_bytes()
