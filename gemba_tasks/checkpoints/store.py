"""Where a project's checkpoints are kept: a bare git repository that only Gemba writes."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import sync_path, write_atomically
from gemba_tasks.core.home import home
from gemba_tasks.core.locks import Lock, file_lock
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import git, run_git
from gemba_tasks.scm.layout import find_common_folder

FORMAT = "1"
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
    def create(cls, folder: Path, algorithm: str, **variables: str) -> "IsolatedGit":
        for name in ("refs", "info", "objects/pack"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        # `preciousObjects` stops a `git gc` run by hand: the ledger, not refs, names the roots.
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

    def start(self, *args: str) -> "subprocess.Popen[bytes]":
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
    if version != FORMAT:
        raise Refused(
            "store_version",
            f"{folder} has format {version}, and this Gemba reads format {FORMAT}.",
            "Upgrade Gemba.",
        )
    return Store(folder, algorithm)


def _create(project: Project, marker: Path) -> None:
    asked = ("rev-parse", "--show-object-format")
    algorithm = git(project.root, *asked) if find_common_folder(project) else "sha1"
    folder = IsolatedGit.create(marker.parent, algorithm).folder
    for path in (folder / "HEAD", folder / "config", folder / "objects", folder.parent):
        sync_path(path)
    write_atomically(marker, f"{FORMAT} {algorithm}\n".encode(), sync=True)


def restoring_marker(project: Project) -> Path:
    return home().joinpath("projects", project.key, "restoring")
