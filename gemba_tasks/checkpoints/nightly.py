"""Which projects are owed a nightly checkpoint."""

import time
from contextlib import suppress
from datetime import datetime, timedelta
from datetime import time as TimeOfDay

from dateutil import tz

from gemba_tasks.checkpoints.capture import checkpoint_project
from gemba_tasks.checkpoints.health import last_nightly, verify
from gemba_tasks.checkpoints.packs import damaged_packs
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.checkpoints.times import local, user_zone
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project, known_projects
from gemba_tasks.core.settings import Checkpoints, load_settings
from gemba_tasks.ledger.checkpoints import Checkpoint

# A scheduled run may start a little before its time.
_EARLY = 30
_RETRY_SECONDS = 3600


def nightly_time(project: Project | None = None) -> TimeOfDay | None:
    """Return the project's own time, or else the user's. None if it is off."""
    try:
        chosen = load_settings(project).checkpoints.nightly
    except Refused:  # A mistake in the settings must not cost a night's checkpoint.
        return nightly_time() if project else _or_none(Checkpoints().nightly)
    return _or_none(chosen)


def is_owed(project: Project, now: float) -> bool:
    """Whether its time has come since its last nightly checkpoint, however many times."""
    if not project.root.is_dir() or not (chosen := nightly_time(project)):
        return False
    last = last_nightly(project)
    since = last + _EARLY if last else (project.state / "root").stat().st_mtime
    # A last one in the future was taken while the clock was wrong.
    return since < _latest(chosen, now) or since > now + 86400


def missed() -> bool:
    """Whether to ask for a run outside the schedule. A failing project is tried once an hour."""
    now = time.time()
    for project in known_projects():
        tried = project.state / "nightly-tried"
        if not tried.exists() or abs(now - tried.stat().st_mtime) > _RETRY_SECONDS:
            with suppress(GembaError):
                if is_owed(project, now - _EARLY):
                    return True
    return False


def projects_owed() -> list[Project]:
    return [project for project in known_projects() if _wants_one(project)]


def take_nightly(project: Project) -> Checkpoint | None:
    """Take the project's checkpoint if it is owed one, however many runs start together."""
    with locked(project.state / Lock.NIGHTLY):
        if not _wants_one(project):
            return None
        (project.state / "nightly-tried").touch()
        if damaged_packs(open_store(project)):  # Only reading finds a disk's silent errors.
            verify(project)
        taken = checkpoint_project(project, trigger="nightly")
        (project.state / "nightly-tried").unlink()
    return taken


def _wants_one(project: Project) -> bool:
    """Whether it is owed one, or is too new to have missed a night."""
    try:
        is_new = project.root.is_dir() and nightly_time(project) and not last_nightly(project)
        return bool(is_new) or is_owed(project, time.time() + _EARLY)
    except GembaError:  # Its ledger is of another version.
        return False


def _latest(chosen: TimeOfDay, now: float) -> float:
    days = (local(now).date() - timedelta(days=back) for back in range(3))
    moments = (tz.resolve_imaginary(datetime.combine(day, chosen, user_zone())) for day in days)
    return max(moment.timestamp() for moment in moments if moment.timestamp() <= now)


def _or_none(chosen: TimeOfDay | str) -> TimeOfDay | None:
    return None if isinstance(chosen, str) else chosen
