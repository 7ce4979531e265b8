"""The worktrees of beads: listing, making and removing them."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.scm.branches import branch_tip, safe_name
from gemba_tasks.scm.git import git, run_git
from gemba_tasks.scm.layout import linked_worktrees


@dataclass(frozen=True)
class Worktree:
    path: Path
    head: str
    branch: str | None
    locked: bool


def list_worktrees(project: Project) -> list[Worktree]:
    """All that git knows beside the main checkout, including those whose folder is gone."""
    return all_checkouts(project)[1:]


def all_checkouts(project: Project) -> list[Worktree]:
    """List the main checkout, and then every other."""
    worktrees = []
    # Git fails to list while a worktree is half added. It has only had -z since 2.36.
    with locked(project.state / Lock.WORKTREE_LIST):
        listing = git(project.root, "worktree", "list", "--porcelain")
    for block in listing.strip().split("\n\n"):
        fields = dict(line.partition(" ")[::2] for line in block.splitlines())
        branch = fields.get("branch", "").removeprefix("refs/heads/") or None
        path = Path(fields["worktree"])
        if "bare" not in fields:
            worktrees.append(Worktree(path, fields.get("HEAD", ""), branch, "locked" in fields))
    return sorted(worktrees, key=lambda each: each.path != project.root)


def is_bead_worktree(worktree: Worktree) -> bool:
    """Whether it is a bead's, by its branch or its folder: an agent may have left the branch."""
    return (worktree.branch or "").startswith("bead/") or worktree.path.name.startswith("bead-")


def bead_worktrees(project: Project) -> list[Path]:
    found = filter(is_bead_worktree, list_worktrees(project))
    return [worktree.path for worktree in found if worktree.path.is_dir()]


def worktree_root(project: Project, chosen: Path | None) -> Path:
    return (project.root / (chosen or Path(f"{project.root}.worktrees")).expanduser()).resolve()


def worktree_path(project: Project, chosen_root: Path | None, bead_id: str) -> Path:
    return worktree_root(project, chosen_root) / f"bead-{safe_name(bead_id)}"


def add_worktree(project: Project, path: Path, branch: str | None, start: str) -> None:
    """Register it with no files yet. Git does not guard its list of worktrees against itself."""
    with locked(project.state / Lock.WORKTREE_LIST):
        if any(worktree.path == path for worktree in list_worktrees(project)):
            remove_worktree(project, path)
        if branch and branch_tip(project, branch):
            how: tuple[str | Path, ...] = (path, branch)
        else:
            how = (*(("--no-track", "-b", branch) if branch else ("--detach",)), path, start)
        git(project.root, "worktree", "add", "--no-checkout", *how)


def remove_worktree(project: Project, path: Path) -> None:
    """Remove a worktree by force. The caller has made sure that nothing in it is lost."""
    if path.is_dir() and path in linked_worktrees(project):
        remove_folder(path)
    with locked(project.state / Lock.WORKTREE_LIST):
        run_git(project.root, "worktree", "remove", "--force", "--force", path)


def remove_path(path: Path) -> None:
    """Delete whatever is at the path, if anything."""
    if path.is_dir() and not path.is_symlink():
        remove_folder(path)
    else:
        path.unlink(missing_ok=True)


def remove_folder(path: Path) -> None:
    """Delete a folder with all that is in it, read-only folders included. No link is followed."""
    try:
        shutil.rmtree(path)
    except PermissionError:
        waiting = [path]
        for folder in waiting:
            folder.chmod(0o700)
            with os.scandir(folder) as entries:
                waiting += [Path(each) for each in entries if each.is_dir(follow_symlinks=False)]
        shutil.rmtree(path)
