"""The parts of a repository's git folder that a commit in one worktree needs, and no more."""

from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import run_git
from gemba_tasks.scm.layout import common_folder, linked_worktrees
from gemba_tasks.scm.sandboxed import MARK


@dataclass(frozen=True)
class Repository:
    shared: Path
    own: Path
    """Where git keeps the worktree's HEAD and index."""
    worktree: Path
    branch: str | None

    @classmethod
    def of(cls, project: Project, worktree: Path, branch: str | None) -> Repository | None:
        """Look a worktree up in the repository, trusting nothing in it. None if it is not one."""
        if not (own := linked_worktrees(project).get(worktree)):
            return None
        return cls(common_folder(project).resolve(), own.resolve(), worktree, branch)

    @property
    def has_one_ref_store(self) -> bool:
        """Say whether all refs are in one reftable, so that none can be writable alone."""
        return (self.shared / "reftable").is_dir()

    @property
    def ref(self) -> Path | None:
        """The branch's own file."""
        if not self.branch or self.has_one_ref_store:
            return None
        return self.shared / "refs/heads" / self.branch

    @property
    def reflog(self) -> Path | None:
        return self.ref and self.shared / "logs" / self.ref.relative_to(self.shared)

    def writable(self) -> list[Path]:
        """List what a commit writes, but for the reflog. Git locks a ref with a file beside it."""
        stores = [self.shared / name for name in ("objects", "lfs", "reftable")]
        return [self.own, *filter(Path.is_dir, stores), *([self.ref.parent] if self.ref else [])]

    def guarded(self) -> list[Path]:
        """List what stays read-only: packed history, and what could aim git at other settings."""
        pointers = [self.own / name for name in ("commondir", "gitdir", "config.worktree", MARK)]
        packed = [self.shared / "objects/info", self.shared / "objects/pack"]
        return [self.worktree / ".git", *pointers, *filter(Path.is_dir, packed)]

    def lay_out(self) -> None:
        """Make the files and folders that a sandbox can only open or guard if they exist."""
        files = [self.own / "config.worktree", self.own / MARK]
        if self.ref and self.reflog:
            # Git removes a folder whose refs it has packed, and takes no `.lock` file for a ref.
            files += [self.reflog, self.ref.parent / "gemba-keeps-this-folder.lock"]
        for path in files:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()

    def pack_loose_objects(self) -> None:
        """Copy history into a pack, where commands that may add objects cannot delete it."""
        run_git(self.shared, "maintenance", "run", "--task=loose-objects", "--quiet", ok=None)
