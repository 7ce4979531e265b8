"""Finding a worktree's git folder, and looking at it without trusting it.

A worktree may have been written by a container. Its `.git` file is never read, and git never
runs in a nested repository: it runs in a private view that holds a copy of the index.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.checkpoints.store import IsolatedGit, Store
from gemba_tasks.core.files import open_plain, read_plain
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import run_git
from gemba_tasks.scm.history import borrowing
from gemba_tasks.scm.layout import find_common_folder, linked_worktrees
from gemba_tasks.scm.user_config import users_file

_RULES_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Repo:
    worktree: Path
    git_folder: Path | None
    """Holds HEAD and the index. None once it has been deleted."""
    common: Path | None
    """Holds objects and refs."""
    nested: bool = False
    borrowed: Path | None = None
    """Another folder of objects for git to read: the store's."""
    last_head: tuple[str, str | None] | None = None
    """For a worktree that has been removed, the commit and branch that it would come back on."""

    def git(
        self,
        *args: str | Path,
        stdin: bytes = b"",
        check: bool = True,
        timeout: float | None = None,
        **variables: str,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git under the project's own configuration, in the project's git folder."""
        assert self.common and not self.nested
        env = {"GIT_DIR": str(self.git_folder or self.common), "GIT_COMMON_DIR": str(self.common)}
        env |= borrowing(self.borrowed) | variables
        return run_git(
            self.common, *args, stdin=stdin, env=env, ok=(0,) if check else None, timeout=timeout
        )

    def ask(self, *args: str) -> str | None:
        """Run git and return what it prints, or None if it fails or the repository is gone."""
        is_there = self.git_folder or self.last_head
        if not is_there or (done := self.git(*args, check=False)).returncode:
            return None
        return os.fsdecode(done.stdout).removesuffix("\n")

    def head(self) -> tuple[str | None, str | None]:
        """Return HEAD's commit, and the full name of its branch."""
        if self.last_head:
            return self.last_head
        if not (answer := self.ask("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--")):
            return None, self.ask("symbolic-ref", "HEAD")
        commit, branch = answer.split("\n")[:2]
        return commit, branch if branch.startswith("refs/") else None

    def excludes(self) -> bytes:
        return read_plain(self.common / "info/exclude", _RULES_BYTES) if self.common else b""

    @contextmanager
    def view(self, store: Store) -> Iterator[IsolatedGit]:
        """Make a private repository with a copy of this one's index, and its objects to read."""
        assert self.git_folder and self.common
        with store.scratch() as folder:
            for file in [self.git_folder / "index", *self.git_folder.glob("sharedindex.*")]:
                with suppress(FileNotFoundError), open_plain(file) as original:
                    with (folder / file.name).open("wb") as copy:
                        shutil.copyfileobj(original, copy)
                    # Git decides which entries to distrust from the index's own time.
                    written = os.fstat(original.fileno()).st_mtime_ns
                    os.utime(folder / file.name, ns=(written, written))
            (folder / "empty").mkdir()
            view = IsolatedGit.create(folder, store.algorithm, GIT_WORK_TREE=str(folder / "empty"))
            sources = [store.objects, *filter(None, [self.object_folder()])]
            (folder / "objects/info").mkdir()
            (folder / "objects/info/alternates").write_bytes(b"\n".join(map(os.fsencode, sources)))
            yield view

    def object_folder(self) -> Path | None:
        """Find the objects. None if a nested repository's lead elsewhere or are not plain files."""
        assert self.common
        folder = self.common / "objects"
        if not self.nested or (_is_plain(folder) and not (folder / "info/alternates").exists()):
            return folder
        return None


def find_repo(project: Project, worktree: Path) -> Repo:
    common = find_common_folder(project)
    if worktree == project.root and common == worktree / ".git":
        return Repo(worktree, common, common)
    # Beside a bare repository, the main checkout is a linked worktree too.
    own = linked_worktrees(project).get(worktree, common if worktree == project.root else None)
    return Repo(worktree, own, common)


def nested_repo(outer: Repo, folder: Path) -> Repo | None:
    """Find the repository at `folder`, following a `.git` file only to the worktree's own parts."""
    place = folder / ".git"
    if (line := _line(place)).startswith("gitdir: "):
        place = folder / line.removeprefix("gitdir: ").replace("\0", "")
    elif not os.path.lexists(place / "HEAD"):
        return None
    place = Path(os.path.realpath(place))
    in_modules = outer.git_folder and place.is_relative_to(outer.git_folder / "modules")
    in_project = outer.common and place.is_relative_to(outer.common)
    own = in_modules or (place.is_relative_to(outer.worktree) and not in_project)
    usable = place if own and (place / "objects").is_dir() else None
    return Repo(folder, usable, usable, nested=True)


def user_excludes(project: Project, common: Path | None) -> tuple[bytes, bool]:
    """Read the user's own ignore rules, and whether rules match in any letter case."""
    asked = ("config", "-z", "--get-regexp", r"^core\.(excludesfile|ignorecase)$")
    answer = run_git(Path("/"), *asked, env={"GIT_DIR": str(common or os.devnull)}, ok=None)
    config = dict(each.partition("\n")[::2] for each in os.fsdecode(answer.stdout).split("\0"))
    name = users_file(config, "excludesfile", "ignore")
    rules = read_plain(Path(os.path.realpath(project.root / name)), _RULES_BYTES)
    return rules, config.get("core.ignorecase", "no").lower() in ("", "true", "yes", "on", "1")


def _line(path: Path) -> str:
    return os.fsdecode(read_plain(path, 8192)).rstrip("\r\n")


def _is_plain(folder: Path) -> bool:
    if folder.is_symlink():
        return False
    with os.scandir(folder) as entries:
        return all(
            entry.is_file(follow_symlinks=False) or (entry.is_dir() and _is_plain(Path(entry)))
            for entry in entries
        )


def worktree_at(project: Project, folder: Path) -> Path:
    """Find the root of the project's worktree that holds `folder`."""
    known = {project.root, *linked_worktrees(project)}
    # After `rm -rf .git` only the place of a bead's worktree says what it is.
    beside = Path(f"{project.root}.worktrees")
    above = (folder.resolve(), *folder.resolve().parents)
    return next((each for each in above if each in known or each.parent == beside), project.root)
