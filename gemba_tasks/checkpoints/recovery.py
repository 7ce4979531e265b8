"""Noticing a restore that was killed half-way. Every command asks, so this imports little."""

from pathlib import Path

from gemba_tasks.home import home
from gemba_tasks.project import Project


def restoring_marker(project: Project) -> Path:
    return home().joinpath("projects", project.key, "restoring")


def recover_interrupted_restore(project: Project) -> str | None:
    """Finish such a restore, or undo it if that fails. The words to show, if there was one."""
    if not restoring_marker(project).exists():
        return None
    from gemba_tasks.checkpoints.restore import finish_interrupted

    return finish_interrupted(project)
