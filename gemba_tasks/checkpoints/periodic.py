"""Checkpointing each main checkout about a minute after it has changed."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.checkpoints.capture import checkpoint_main
from gemba_tasks.checkpoints.inotify import watch_of
from gemba_tasks.checkpoints.refs import Refs
from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.checkpoints.scanner import checkpoint_settings
from gemba_tasks.checkpoints.store import open_store, restoring_marker
from gemba_tasks.core.project import Project, in_every_project
from gemba_tasks.ledger.checkpoints import AUTO, latest_of
from gemba_tasks.scm.git import GitError

_SWITCHED_OFF_SECONDS = 60
# Where a look needs a scan and finds nothing, the next waits this many times its processor time.
_REST = 200


@dataclass
class _Look:
    due: float
    """On the monotonic clock."""
    scan: str | None = None
    """The mark of the last scan that is known to be in a checkpoint."""
    repository: object = None


_looks: dict[Path, _Look] = {}


def checkpoint_changed_projects() -> None:
    """Look at each project whose time has come. Call it every few seconds."""
    in_every_project(_look_at)


def _look_at(project: Project) -> None:
    look, now = _looks.get(project.root), time.monotonic()
    if (look and now < look.due) or not project.root.is_dir():
        return
    seconds = checkpoint_settings(project).auto_seconds
    _looks[project.root] = _Look(now + (seconds or _SWITCHED_OFF_SECONDS))
    if not seconds or restoring_marker(project).exists():
        return
    if not look and 0 <= (age := _since_last_checkpoint(project)) < seconds:
        _looks[project.root].due -= age
        return
    watch, repository, began = watch_of(project.root), _repository(project), time.thread_time()
    if not (look and look.repository == repository and watch.is_quiet_since(look.scan)):
        open_store(project).need_room()
        taken, scan = checkpoint_main(project, AUTO)
        rest = 0 if taken else (time.thread_time() - began) * _REST
        _looks[project.root] = _Look(now + max(seconds, rest), scan, repository)
    elif look:
        _looks[project.root] = _Look(now + seconds, look.scan, repository)


def _since_last_checkpoint(project: Project) -> float:
    last = latest_of(project, project.root)
    return time.time() - (last.created_at if last else (project.state / "root").stat().st_mtime)


def _repository(project: Project) -> object:
    """Return a value that changes with the index, HEAD and the refs, which no watch covers."""
    repo, index, refs = find_repo(project, project.root), None, None
    if repo.git_folder:
        with suppress(FileNotFoundError):
            found = (repo.git_folder / "index").lstat()
            index = found.st_ino, found.st_ctime_ns
        with suppress(GitError):
            refs = Refs.read(repo)
    return index, refs, repo.head(), repo.excludes()
