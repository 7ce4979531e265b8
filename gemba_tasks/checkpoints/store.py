"""Where a project's checkpoints are kept: a bare git repository that only Gemba writes."""

import errno
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_plain, sync_path, write_atomically
from gemba_tasks.core.home import home
from gemba_tasks.core.locks import Lock, file_lock
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import git, run_git
from gemba_tasks.scm.layout import find_common_folder

FORMAT = 2
"""Format 1 had no `records/`, `seals/` or `large/`. `catalog.reconcile` upgrades it."""
LEAST_FREE_BYTES = 200 * 2**20
LINKED = "linked-"
"""Starts the name of a pack that is a hard link to one of the repository's."""
WORKTREE_SECONDS = 300
"""For git commands that read a worktree, where a named pipe could hold them for ever."""
# Git commands on the store and on private views obey no configuration but Gemba's.
_UNCONFIGURED = {
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
}


@dataclass(frozen=True)
class IsolatedGit:
    """A git folder that Gemba made, so nothing in it can steer git."""

    folder: Path
    variables: Mapping[str, str]

    @classmethod
    def create(cls, folder: Path, algorithm: str, **variables: str) -> IsolatedGit:
        for name in ("refs", "info", "objects/pack"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        # `preciousObjects` stops a `git gc` run by hand: records, not refs, name the roots.
        (folder / "config").write_text(
            "[core]\nrepositoryformatversion = 1\nsplitIndex = false\nuntrackedCache = false\n"
            "commitGraph = false\nmultiPackIndex = false\nprotectNTFS = false\n"
            f"[extensions]\nobjectFormat = {algorithm}\npreciousObjects = true\n"
            "[pack]\nwriteReverseIndex = false\n"
        )
        return cls(folder, variables)

    def run(self, *args: str | Path, stdin: bytes = b"", timeout: float | None = None) -> bytes:
        env = self._environment()
        cwd = Path(env.get("GIT_WORK_TREE", self.folder))
        return run_git(cwd, *args, stdin=stdin, env=env, timeout=timeout).stdout

    def start(self, *args: str) -> subprocess.Popen[bytes]:
        """Start a git command that answers questions on its stdin, one after another."""
        return subprocess.Popen(
            ["git", *args],
            cwd=self.variables.get("GIT_WORK_TREE", self.folder),
            env={"PATH": caller.environment().get("PATH", os.defpath), **self._environment()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def _environment(self) -> dict[str, str]:
        return {**_UNCONFIGURED, "GIT_DIR": str(self.folder), **self.variables}


@dataclass(frozen=True)
class Store:
    folder: Path
    algorithm: str
    format: int = FORMAT

    @property
    def git(self) -> IsolatedGit:
        return IsolatedGit(self.folder, {})

    @property
    def objects(self) -> Path:
        return self.folder / "objects"

    @property
    def packs(self) -> Path:
        return self.objects / "pack"

    def subfolder(self, name: str) -> Path:
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with TemporaryDirectory(dir=self.subfolder("scratch")) as folder:
            yield Path(folder)

    def lock(
        self, name: str, *, shared: bool = False, wait: bool = True
    ) -> AbstractContextManager[bool]:
        return file_lock(self.folder / name, shared=shared, wait=wait)

    def install_pack(self, draft: Path, name: str) -> None:
        """Sync `draft` and its index, then move them in. Git finds a pack by its index."""
        for suffix in (".pack", ".idx"):
            sync_path(draft.with_suffix(suffix))
        for suffix in (".pack", ".idx"):
            draft.with_suffix(suffix).replace(self.packs / f"{name}{suffix}")
        self.seal(name)

    def remove_pack(self, name: str) -> None:
        for file in (*self.seals_of(name), self.packs / f"{name}.idx", self.packs / f"{name}.pack"):
            file.unlink(missing_ok=True)

    def seal(self, name: str) -> None:
        """Note that a pack is whole, in an empty file whose name is the pack's sizes and times."""
        with suppress(FileNotFoundError):  # It has been merged into another already.
            (self.subfolder("seals") / self.seal_of(name)).touch()

    def seal_of(self, name: str) -> str:
        pack, index = (os.stat(f"{self.folder}/objects/pack/{name}.{s}") for s in ("pack", "idx"))
        # Git touches the repository's own packs whenever it reuses an object in them.
        written = 0 if name.startswith(LINKED) else pack.st_mtime_ns
        return f"{name}.{pack.st_size}.{written}.{index.st_size}.{index.st_mtime_ns}"

    def seals_of(self, name: str) -> list[Path]:
        return list(self.subfolder("seals").glob(f"{name}.*"))

    def recipe(self, oid: str) -> list[str] | None:
        """Return the size and the pieces of a large file, if it is stored in pieces."""
        try:
            with open(f"{self.folder}/large/{oid}", "rb") as file:
                return re.findall("[0-9a-f]+", file.read().decode(errors="replace")) or ["0"]
        except FileNotFoundError:
            return None

    def need_room(self, size: int = 0) -> None:
        """Fail as a full disk would, if writing this much would leave too little for others."""
        if shutil.disk_usage(self.folder).free < size + LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, f"the last {LEAST_FREE_BYTES // 2**20} MB are left free")

    def mark_format(self) -> None:
        write_atomically(self.folder / "format", f"{FORMAT} {self.algorithm}\n".encode(), sync=True)


def store_folder(project: Project) -> Path:
    return project.state / "checkpoints"


def open_store(project: Project) -> Store:
    folder = store_folder(project)
    marker = folder / "format"
    if not marker.exists():
        with file_lock(project.state / Lock.STORE_CREATION):
            if not marker.exists():
                _create(project, marker)
    version, _, algorithm = marker.read_text().strip().partition(" ")
    if not version.isdigit() or int(version) > FORMAT:
        raise Refused(
            "store_version",
            f"{folder} has format {version}, and this Gemba reads formats up to {FORMAT}.",
            "Upgrade Gemba.",
        )
    if not (folder / "objects/pack").is_dir():  # Deleted by hand. What it held may yet be healed.
        IsolatedGit.create(folder, algorithm)
    return Store(folder, algorithm, int(version))


def _create(project: Project, marker: Path) -> None:
    asked = ("rev-parse", "--show-object-format")
    algorithm = git(project.root, *asked) if find_common_folder(project) else "sha1"
    folder = IsolatedGit.create(marker.parent, algorithm).folder
    for path in (folder / "HEAD", folder / "config", folder / "objects", folder.parent):
        sync_path(path)
    Store(folder, algorithm).mark_format()


def restoring_marker(project: Project) -> Path:
    return home().joinpath("projects", project.key, "restoring")


def last_holders(project: Project) -> dict[str, str]:
    """Name the last checkpoint that held each file of the beads and the settings."""
    with suppress(ValueError):
        return dict(json.loads(read_plain(holders_path(project), 4096)))
    return {}


def holders_path(project: Project) -> Path:
    return home().joinpath("projects", project.key, "checkpoints", "holders")
