"""A session's settings. They can be changed while it runs, but they cannot vanish.

A typo in a file that is edited at night ends no agent, and a `git clean` or a `git stash` in the
main checkout switches no check off.
"""

import json
from pathlib import Path
from typing import Any

from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings, load_settings, project_config_path, settings_from
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.sessions import Session

# Once set, these stay so until the session, or the run of its epic, is over.
_KEPT = (("verify", "command"), ("worktrees", "setup"), ("review", "agent"))
_HAD_FILE = "had_project_file"


def session_settings(session: Session) -> Settings:
    """Return the settings as they are now, or as they last were where they have gone missing."""
    own = session.folder / "settings.json"
    return _held(session.project, [own, *_record_of_epic(session.project, session.epic)])


def epic_settings(project: Project, epic_id: str) -> Settings:
    """Return the settings that hold for the epic's run, or the current ones if it has none."""
    records = _record_of_epic(project, epic_id)
    return _held(project, records) if records else load_settings(project)


def _held(project: Project, records: list[Path]) -> Settings:
    stored = [record.read_bytes() if record.exists() else b"" for record in records]
    last = json.loads(next(filter(None, stored), b"{}"))
    had_file = last.pop(_HAD_FILE, False)
    has_file = project_config_path(project).exists()
    try:
        settings = load_settings(project)
    except Refused as error:
        if not last:
            raise
        progress.report(f"Going on with the settings as they were, since {error}")
        settings = settings_from([last])
    settings = _with_kept(settings_from([last]) if had_file and not has_file else settings, last)
    values = settings.model_dump(mode="json", exclude={"prefect"})
    now = json.dumps(values | {_HAD_FILE: had_file or has_file}).encode()
    if now != stored[0]:
        for record in records:
            record.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(record, now, sync=True)
    return settings


def _record_of_epic(project: Project, epic_id: str | None) -> list[Path]:
    """Name the file through which a running epic hands its settings on to its later beads."""
    run = epics.find(project, epic_id) if epic_id else None
    if not run or run.ended_at:
        return []
    return [project.state / "epics" / f"{run.flow_run_id}.settings.json"]


def _with_kept(settings: Settings, last: dict[str, Any]) -> Settings:
    for name, key in _KEPT:
        table = getattr(settings, name)
        if getattr(table, key) is None and (value := last.get(name, {}).get(key)):
            settings = settings.model_copy(update={name: table.model_copy(update={key: value})})
    return settings
