"""Running the setup for an epic's next beads while their blockers work.

A virtualenv cannot be moved, so each worktree is made where its bead will use it. It has no branch
until then. Whatever goes wrong here, the bead gets a worktree in the usual way.
"""

import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.checkpoints.capture import forget_worktree, warm_worktree
from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import Session, reload, sessions_of
from gemba_tasks.sandbox.enforcement import enforcement_for
from gemba_tasks.scm import worktrees
from gemba_tasks.scm.branches import bead_branch, branch_tip, safe_name
from gemba_tasks.scm.git import git, run_git
from gemba_tasks.scm.includes import included_files, included_signature
from gemba_tasks.worktrees import setup, workspace
from gemba_tasks.worktrees.by_products import first_built
from gemba_tasks.worktrees.check_checkout import check_checkout, check_out, remove_detached
from gemba_tasks.worktrees.checkout import fill_checkout
from gemba_tasks.worktrees.spares import has_room
from gemba_tasks.worktrees.stand_in import lay_out, stand_in_for

_CHECK = ""
"""The name of the job that sets up the checkout for checks."""


@dataclass
class _Record:
    bead: str
    path: str
    profile: dict[str, object]
    included: str
    commit: str
    ready_at: float | None = None
    version: int = 1


class Preparer:
    """The threads in which one run of an epic sets worktrees up."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._jobs: dict[str, threading.Thread] = {}
        self._at_work: dict[str, Session] = {}
        self._is_useful = True

    def prepare(
        self, upcoming: dict[str, Profile], running: Collection[str], tip: str, settings: Settings
    ) -> None:
        """Begin on each upcoming bead, and drop the worktrees of those that no longer are."""
        for bead_id in self._jobs.keys() - {_CHECK, *upcoming, *running}:
            if not self._jobs[bead_id].is_alive():
                del self._jobs[bead_id]
                discard(self._project, bead_id)
        for bead_id, profile in upcoming.items():
            # An unconfined setup may leave a server running, which must belong to its session.
            if bead_id not in self._jobs and enforcement_for(profile, settings).program:
                self._start(bead_id, self._set_up_bead, bead_id, profile, tip, settings)
                if _CHECK not in self._jobs and settings.verify.command:
                    self._start(_CHECK, self._set_up_check, tip, settings)

    def close(self) -> None:
        """Stop the setups, and remove the worktrees that no bead has taken."""
        self._is_useful = False
        while self._jobs:
            name, job = self._jobs.popitem()
            while job.is_alive():
                if stand_in := self._at_work.get(name):
                    backend_of(stand_in).stop(stand_in)
                job.join(0.2)
            discard(self._project, name)

    def _start(self, name: str, work: Callable[..., None], *args: object) -> None:
        def job() -> None:
            try:
                work(*args)
            except GembaError, OSError:  # The bead's own setup will say what is wrong.
                self._is_useful = False
            finally:
                self._at_work.pop(name, None)

        if self._is_useful:
            self._jobs[name] = threading.Thread(target=copy_context().run, args=[job], daemon=True)
            self._jobs[name].start()

    def _set_up_check(self, tip: str, settings: Settings) -> None:
        with locked(self._project.state / Lock.CHECK, wait=False) as free:
            if free:
                with check_checkout(self._project, settings, None) as place:
                    self._at_work[_CHECK] = place
                    check_out(place, tip, settings)
                    del self._at_work[_CHECK]

    def _set_up_bead(self, bead_id: str, profile: Profile, tip: str, settings: Settings) -> None:
        project = self._project
        path = worktrees.worktree_path(project, settings.worktrees.root, bead_id)
        with locked(_lock(project, bead_id)):
            if (earlier := _read(project, bead_id)) and not earlier.ready_at:
                _remove(project, earlier)
            is_new = not (
                sessions_of(project, bead_id) or branch_tip(project, bead_branch(bead_id))
            )
            if not is_new or path.exists() or not has_room(project.root):
                return
            included = included_signature(project.root)
            record = _Record(bead_id, str(path), asdict(profile), included, tip)
            self._at_work[bead_id] = stand_in = _stand_in(project, record)
            try:
                if not _make(stand_in, record, settings):
                    self._is_useful = False
            finally:
                if not record.ready_at:
                    _remove(project, record)


def is_made_ahead(project: Project, bead_id: str, path: Path) -> bool:
    return bool((record := _read(project, bead_id)) and record.path == str(path))


def take_ahead(session: Session) -> None:
    """Put the worktree that was set up for the bead on its branch, or remove one of no use."""
    project = session.project
    while True:
        with locked(_lock(project, session.bead), wait=False) as free:
            record = _read(project, session.bead)
            if free:
                return _take(session, record) if record else None
        if record and reload(session).outcome:
            stand_in = _stand_in(project, record)
            backend_of(stand_in).stop(stand_in)
        time.sleep(0.05)


def discard(project: Project, bead_id: str) -> Path | None:
    """Remove the bead's worktree if it was made ahead, and nobody is making or taking it."""
    with suppress(GembaError, OSError), locked(_lock(project, bead_id), wait=False) as free:
        if free and (record := _read(project, bead_id)):
            _remove(project, record)
            return Path(record.path)
    return None


def discard_all(project: Project) -> list[Path]:
    files = list(project.state.glob("sessions/ahead-*/ahead.json"))
    removed = (discard(project, json.loads(each.read_text())["bead"]) for each in files)
    return [path for path in removed if path]


def _make(stand_in: Session, record: _Record, settings: Settings) -> bool:
    """Check out and set up. False if the setup built something, which the blockers will outdate."""
    project, path = stand_in.project, stand_in.worktree
    lay_out(stand_in, None, caller.environment())
    _write(project, record)
    worktrees.add_worktree(project, path, None, record.commit)
    fill_checkout(project, path, stand_in)
    backend_of(stand_in).prepare(stand_in)
    setup.set_up(stand_in, settings)
    made = workspace.untracked_in(project, path)
    if first_built(path, made, set(included_files(project.root))):
        return False
    record.ready_at = time.time()
    warm_worktree(project, path)
    _write(project, record)
    return True


def _take(session: Session, record: _Record) -> None:
    project, path = session.project, Path(record.path)
    made_for = (path, record.included, Profile.from_json(record.profile))
    fits = made_for == (session.worktree, included_signature(project.root), session.profile)
    is_whole = record.ready_at and (path / ".git").is_file() and not _is_touched(record)
    if not (fits and is_whole) or branch_tip(project, session.branch):
        return _remove(project, record)
    _write(project, replace(record, ready_at=None))  # If this is cut short, it is made again.
    git(project.root, "branch", "--no-track", session.branch, session.base_commit)
    if record.commit != session.base_commit:
        backend_of(session).prepare(session)
        fill_checkout(project, path, session, commit=session.base_commit)
    workspace.host_git(project, path, "symbolic-ref", "HEAD", f"refs/heads/{session.branch}")
    worktrees.remove_path(_folder(project, session.bead))
    return progress.report("Its worktree was set up ahead.")


def _is_touched(record: _Record) -> bool:
    """Say whether anything in the worktree has been written since it was ready."""
    if not record.ready_at:
        return False
    for folder, _, names in os.walk(record.path):
        for status in (os.lstat(os.path.join(folder, name)) for name in ("", *names)):
            # An archive can bring any mtime, and an installer's hard link changes the ctime.
            if min(status.st_mtime, status.st_ctime) > record.ready_at:
                return True
    return False


def _remove(project: Project, record: _Record) -> None:
    """Delete the worktree or, if someone has written in it, move it aside."""
    stand_in, path = _stand_in(project, record), Path(record.path)
    backend_of(stand_in).stop(stand_in)
    forget_worktree(project, path)
    if _is_touched(record):
        aside = path.rename(path.with_name(f"kept-{os.urandom(3).hex()}-{path.name}"))
        run_git(project.root, "worktree", "repair", aside, ok=None)
        progress.report(f"Someone has written in {path}, so it is now {aside}.")
    remove_detached(project, path)
    worktrees.remove_path(stand_in.folder)


def _stand_in(project: Project, record: _Record) -> Session:
    name, profile = _folder(project, record.bead).name, Profile.from_json(record.profile)
    return stand_in_for(project, name, profile, Path(record.path), record.bead)


def _folder(project: Project, bead_id: str) -> Path:
    digest = hashlib.sha256(ascii([project.key, bead_id]).encode()).hexdigest()
    return project.state / "sessions" / f"ahead-{digest[:12]}"


def _lock(project: Project, bead_id: str) -> Path:
    return project.state / Lock.AHEAD.of(safe_name(bead_id))


def _read(project: Project, bead_id: str) -> _Record | None:
    with suppress(FileNotFoundError):
        return _Record(**json.loads((_folder(project, bead_id) / "ahead.json").read_text()))
    return None


def _write(project: Project, record: _Record) -> None:
    path = _folder(project, record.bead) / "ahead.json"
    write_atomically(path, json.dumps(asdict(record)).encode(), sync=True)
