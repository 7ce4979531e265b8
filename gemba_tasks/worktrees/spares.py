"""A spare worktree, checked out ahead of time, for repositories where that takes seconds."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path

from gemba_tasks.checkpoints.capture import forget_worktree, warm_worktree, worktree_moved
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project, known_projects
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm import worktrees
from gemba_tasks.scm.branches import branch_tip
from gemba_tasks.scm.git import git
from gemba_tasks.scm.layout import own_folder
from gemba_tasks.worktrees.checkout import Checkout
from gemba_tasks.worktrees.workspace import host_git

# About 10,000 files.
LARGE_INDEX_BYTES = 1024 * 1024
_MIN_FREE_SHARE = 0.1
_NAME = ".gemba-spare"


def order_spare(session: Session) -> None:
    """Ask the service for one beside this session's worktree, if the repository is large."""
    index = own_folder(session.project, session.project.root) / "index"
    if index.exists() and index.stat().st_size >= LARGE_INDEX_BYTES:
        order = {"path": str(session.worktree.with_name(_NAME)), "commit": session.base_commit}
        write_atomically(session.project.state / "spare.wanted", json.dumps(order).encode())


def make_ordered_spares() -> None:
    if not any(home().glob("projects/*/spare.wanted")):
        return
    for project in known_projects():
        wanted = project.state / "spare.wanted"
        with locked(project.state / Lock.SPARE):
            if wanted.exists():
                order = json.loads(wanted.read_text())
                wanted.unlink()
                _make(project, Path(order["path"]), order["commit"])


def take_spare(session: Session) -> bool:
    """Turn the spare into the session's worktree, if one is ready and as it was made."""
    project, ready = session.project, session.project.state / "spare.ready"
    with locked(project.state / Lock.SPARE, wait=False) as free:
        spare = session.worktree.with_name(_NAME)
        if not (free and ready.exists() and spare.is_dir()) or session.worktree.exists():
            return False
        if branch_tip(project, session.branch) or not _is_pristine(project, spare):
            return False
        ready.unlink()
        with locked(project.state / Lock.WORKTREE_LIST):
            git(project.root, "worktree", "move", spare, session.worktree)
            _switch(session)
        worktree_moved(project, spare, session.worktree)
    return True


def remove_spare(project: Project) -> Path | None:
    with locked(project.state / Lock.SPARE):
        for worktree in worktrees.list_worktrees(project):
            if worktree.path.name == _NAME and (
                not worktree.path.is_dir() or _is_pristine(project, worktree.path)
            ):
                (project.state / "spare.ready").unlink(missing_ok=True)
                worktrees.remove_worktree(project, worktree.path)
                forget_worktree(project, worktree.path)
                return worktree.path
    return None


def _make(project: Project, path: Path, commit: str) -> None:
    ready, begun = project.state / "spare.ready", project.state / "spare.begun"
    if begun.exists() and path.exists():
        worktrees.remove_worktree(project, path)  # Making it was cut short.
    disk = shutil.disk_usage(path.parent)
    if path.exists() or disk.free < disk.total * _MIN_FREE_SHARE:
        return
    begun.touch()
    worktrees.add_worktree(project, path, None, commit)
    Checkout(project, path).write_files()  # Git moves no worktree that has submodules.
    # Git rereads files that are no older than the second in which its index was written.
    time.sleep(1.1)
    git(path, "update-index", "--refresh", "--force-write-index")
    warm_worktree(project, path)
    begun.replace(ready)


def _switch(session: Session) -> None:
    path, start = session.worktree, session.base_commit
    if git(path, "rev-parse", "HEAD") != start:
        git(path, "checkout", "--quiet", "--detach", start, "--")
    git(path, "branch", "--no-track", session.branch, start)
    git(path, "symbolic-ref", "HEAD", f"refs/heads/{session.branch}")


def _is_pristine(project: Project, spare: Path) -> bool:
    with suppress(GembaError):  # What git cannot read is neither used nor removed.
        return not host_git(project, spare, "status", "--porcelain", "--ignored", "-unormal")
    return False
