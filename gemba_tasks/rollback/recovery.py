"""What every command looks out for: a killed restore, and vanished beads or settings.

It imports little until it finds one.
"""

import os
import shlex
import time
from pathlib import Path

from gemba_tasks.checkpoints.store import holders_path, last_holders, restoring_marker
from gemba_tasks.core.files import read_plain, write_atomically
from gemba_tasks.core.project import Project

_FILES = (".jsonl", ".toml")
"""The rest are bd's databases, which come back from the saved beads."""


def recover_interrupted_restore(project: Project) -> str | None:
    """Finish such a restore, or undo it if that fails, and return the words to show."""
    if not restoring_marker(project).exists():
        return None
    from gemba_tasks.rollback.restore import finish_interrupted

    return finish_interrupted(project)


def vanished(project: Project) -> list[str]:
    """Say which checkpoint has each file of the beads or the settings that is gone."""
    lines = []
    for path, id_ in last_holders(project).items():
        if not os.path.lexists(project.root / path):
            option = f"--path {shlex.quote(path)}" if Path(path).suffix in _FILES else "--project"
            lines.append(f"{path} is gone. Checkpoint {id_} has it:  gemba rollback {id_} {option}")
    return lines


def newly_vanished(project: Project) -> list[str]:
    """As `vanished`, but only for a day after it is first noticed, since it may be meant."""
    if not (lines := vanished(project)):
        return []
    noticed, text = holders_path(project).with_name("noticed"), os.fsencode("\n".join(lines))
    if read_plain(noticed, len(text) + 1) != text:
        write_atomically(noticed, text)
    return lines if time.time() - noticed.stat().st_mtime < 86400 else []
