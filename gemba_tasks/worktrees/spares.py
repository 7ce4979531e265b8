"""Spare worktrees, checked out ahead of time, for repositories where that takes seconds."""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.checkpoints.capture import forget_worktree, warm_worktree, worktree_moved
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project, known_projects
from gemba_tasks.ledger.sessions import Session, live_beads
from gemba_tasks.scm import worktrees
from gemba_tasks.scm.branches import branch_tip
from gemba_tasks.scm.git import git
from gemba_tasks.scm.layout import own_folder
from gemba_tasks.worktrees.checkout import Checkout
from gemba_tasks.worktrees.workspace import host_git

# About 10,000 files.
LARGE_INDEX_BYTES = 1024 * 1024
MAX_SPARES = 8
_MIN_FREE_SHARE = 0.1


@dataclass(frozen=True)
class _Spare:
    project: Project
    name: str

    @property
    def folder_name(self) -> str:
        return f".gemba-{self.name}"

    @property
    def lock(self) -> Path:
        return self.project.state / Lock.SPARE.of(self.name)

    def marker(self, stage: str) -> Path:
        return self.project.state / f"{self.name}.{stage}"


def has_room(folder: Path) -> bool:
    """Say whether the disk can afford a worktree that may never be used."""
    disk = shutil.disk_usage(folder)
    return disk.free >= disk.total * _MIN_FREE_SHARE


def order_spares(session: Session) -> None:
    """In a large repository, ask the service for as many spares as beads are now at work."""
    project = session.project
    index = own_folder(project, project.root) / "index"
    if index.exists() and index.stat().st_size >= LARGE_INDEX_BYTES:
        for spare in _spares(project)[: len(live_beads(project))]:
            path = session.worktree.with_name(spare.folder_name)
            order = {"path": str(path), "commit": session.base_commit}
            write_atomically(spare.marker("wanted"), json.dumps(order).encode())


def make_ordered_spares() -> None:
    if not any(home().glob("projects/*/spare*.wanted")):
        return
    for spare in (each for project in known_projects() for each in _spares(project)):
        if (wanted := spare.marker("wanted")).exists():
            with locked(spare.lock):
                order = json.loads(wanted.read_text())
                wanted.unlink()
                _make(spare, Path(order["path"]), order["commit"])


def take_spare(session: Session) -> bool:
    """Turn a spare into the session's worktree, if one is ready and as it was made."""
    ready = (each for each in _spares(session.project) if each.marker("ready").exists())
    return any(_take(spare, session) for spare in ready)


def remove_spares(project: Project) -> list[Path]:
    removed = []
    known = {each.path.name: each.path for each in worktrees.list_worktrees(project)}
    for spare in _spares(project):
        spare.marker("wanted").unlink(missing_ok=True)
        if path := known.get(spare.folder_name):
            with locked(spare.lock), suppress(GembaError):  # A bead may have just taken it.
                if not path.is_dir() or _is_pristine(project, path):
                    spare.marker("ready").unlink(missing_ok=True)
                    worktrees.remove_worktree(project, path)
                    forget_worktree(project, path)
                    removed.append(path)
    return removed


def _spares(project: Project) -> list[_Spare]:
    names = ("spare", *(f"spare-{number}" for number in range(2, MAX_SPARES + 1)))
    return [_Spare(project, name) for name in names]


def _take(spare: _Spare, session: Session) -> bool:
    project, ready = session.project, spare.marker("ready")
    with locked(spare.lock, wait=False) as free:
        path = session.worktree.with_name(spare.folder_name)
        if not (free and ready.exists() and path.is_dir()) or session.worktree.exists():
            return False
        if branch_tip(project, session.branch) or not _is_pristine(project, path):
            return False
        ready.unlink()
        with locked(project.state / Lock.WORKTREE_LIST):
            git(project.root, "worktree", "move", path, session.worktree)
            _switch(session)
        worktree_moved(project, path, session.worktree)
    return True


def _make(spare: _Spare, path: Path, commit: str) -> None:
    project, begun = spare.project, spare.marker("begun")
    if begun.exists() and path.exists():
        worktrees.remove_worktree(project, path)  # Making it was cut short.
    if path.exists() or not has_room(path.parent):
        return
    begun.touch()
    worktrees.add_worktree(project, path, None, commit)
    Checkout(project, path).write_files()  # Git moves no worktree that has submodules.
    # Git rereads files that are no older than the second in which its index was written.
    time.sleep(1.1)
    git(path, "update-index", "--refresh", "--force-write-index")
    warm_worktree(project, path)
    begun.replace(spare.marker("ready"))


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
