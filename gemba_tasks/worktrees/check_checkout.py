"""The project's one checkout for checks, which is kept set up between them.

It holds only a commit's files, the included files and what the setup made.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import caller
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.ledger.worktrees import forget_setup
from gemba_tasks.scm import worktrees
from gemba_tasks.scm.git import GitError
from gemba_tasks.scm.includes import included_files, included_signature
from gemba_tasks.scm.layout import linked_worktrees
from gemba_tasks.worktrees import setup, workspace
from gemba_tasks.worktrees.by_products import first_built
from gemba_tasks.worktrees.checkout import fill_checkout
from gemba_tasks.worktrees.stand_in import lay_out, stand_in_for

_ON_THE_HOST = Profile("check", "sh", provider="generic")


@dataclass
class _Record:
    path: str = ""
    profile: dict[str, object] = field(default_factory=dict)
    """That of the last check, to stop it with."""
    machine: str = ""
    """Where the setup ran. What it made on the host is of no use in a container."""
    included: str = ""
    made: list[str] | None = None
    """What the setup left beside the commit's files. None until it has succeeded."""
    built_from: str = ""
    """The commit, if the setup built something from its source, which no other commit may use."""
    version: int = 1


def stand_in_id(project: Project) -> str:
    return f"check-{project.key}"


@contextmanager
def check_checkout(project: Project, settings: Settings, like: Session | None) -> Iterator[Session]:
    """Wait for the checkout, and yield a stand-in that runs commands there as `like` would.

    One check runs at a time, so two never want the same port or database.
    """
    with locked(project.state / Lock.CHECK):
        stop_abandoned_check(project)
        record, profile = _read(project), like.profile if like else _ON_THE_HOST
        variables = (like and like.caller_environment()) or caller.environment()
        path = worktrees.worktree_root(project, settings.worktrees.root) / "gemba-check"
        engine = [variables.get(name) for name in ("DOCKER_HOST", "DOCKER_CONTEXT")]
        machine = ascii([profile.container, engine]) if profile.container else "host"
        if (record.path, record.machine) != (str(path), machine):
            remove_check_checkout(project)
            record = _Record(str(path), machine=machine)
        record.profile = asdict(profile)
        _write(project, record)
        stand_in = _stand_in(project, record, like.bead if like else "")
        lay_out(stand_in, like, variables)
        try:
            with caller.acting_for(variables):
                yield stand_in
        finally:
            (stand_in.folder / "environment.json").unlink(missing_ok=True)


def check_out(stand_in: Session, commit: str, settings: Settings) -> None:
    """Make the checkout hold this commit, set up, and nothing else. Raises `SetupFailed`."""
    project, path = stand_in.project, stand_in.worktree
    record, included = _read(project), included_signature(project.root)
    _switch(stand_in, commit, kept=record.made or [])
    backend_of(stand_in).prepare(stand_in)
    whole = record.made is not None and all(os.path.lexists(path / each) for each in record.made)
    fits = record.included == included and record.built_from in ("", commit)
    if whole and fits and setup.is_current(stand_in, settings):
        return
    # From nothing, or a dependency that a rejected bead installed would still be there.
    record.made, record.included = None, included
    _write(project, record)
    if workspace.untracked_in(project, path):
        _switch(stand_in, commit, kept=[])
    forget_setup(project, path)
    setup.touch_inputs(stand_in, settings)
    setup.set_up(stand_in, settings)
    if settings.worktrees.setup:
        record.made = workspace.untracked_in(project, path)
        is_built = first_built(path, record.made, set(included_files(project.root)))
        record.built_from = commit if is_built else ""
        _switch(stand_in, commit, kept=record.made)  # The setup may have edited tracked files.
        _write(project, record)


def stop_abandoned_check(project: Project) -> None:
    """End a check whose run was killed."""
    marker = project.state / "sessions" / stand_in_id(project) / "environment.json"
    if marker.exists():
        with locked(project.state / Lock.CHECK, wait=False) as unattended:
            if unattended and (record := _read(project)).profile:
                stand_in = _stand_in(project, record, "")
                backend_of(stand_in).stop(stand_in)
                marker.unlink(missing_ok=True)


def remove_check_checkout(project: Project) -> Path | None:
    """Remove the checkout unless a check is running, and return its path if there was one."""
    with locked(project.state / Lock.CHECK, wait=False) as free:
        if not (free and (record := _read(project)).path):
            return None
        stop_abandoned_check(project)
        remove_detached(project, Path(record.path))
        worktrees.remove_path(project.state / "sessions" / stand_in_id(project))
        _record_path(project).unlink()
        return Path(record.path)


def _stand_in(project: Project, record: _Record, bead_id: str) -> Session:
    profile = Profile.from_json(record.profile)
    return stand_in_for(project, stand_in_id(project), profile, Path(record.path), bead_id)


def _switch(stand_in: Session, commit: str, kept: list[str]) -> None:
    """Check the commit out, and delete all else but what is `kept`."""
    project, path = stand_in.project, stand_in.worktree
    if path in linked_worktrees(project) and (path / ".git").is_file():
        # A command that was killed leaves locks, and a check can wreck anything.
        with suppress(GitError):
            _remove_untracked(stand_in, kept)
            fill_checkout(project, path, stand_in, commit=commit)
            return
    remove_detached(project, path)
    worktrees.add_worktree(project, path, None, commit)
    fill_checkout(project, path, stand_in)


def _remove_untracked(stand_in: Session, kept: list[str]) -> None:
    names, folders = set(kept), tuple(each for each in kept if each.endswith("/"))
    for name in workspace.untracked_in(stand_in.project, stand_in.worktree):
        holds_some = name.endswith("/") and any(each.startswith(name) for each in kept)
        if not (name in names or name.startswith(folders) or holds_some):
            worktrees.remove_path(stand_in.worktree / name)


def remove_detached(project: Project, path: Path) -> None:
    """Remove a checkout that holds nobody's work, whatever state it is in."""
    worktrees.remove_path(path)
    if path in linked_worktrees(project):
        worktrees.remove_worktree(project, path)
    forget_setup(project, path)


def _record_path(project: Project) -> Path:
    return project.state / "check-checkout.json"


def _read(project: Project) -> _Record:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return _Record(**json.loads(_record_path(project).read_text()))
    return _Record()


def _write(project: Project, record: _Record) -> None:
    write_atomically(_record_path(project), json.dumps(asdict(record)).encode())
