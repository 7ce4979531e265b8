"""Noticing a restore that was killed half-way. Every command asks, so this imports little."""

from gemba_tasks.checkpoints.store import restoring_marker
from gemba_tasks.core.project import Project


def recover_interrupted_restore(project: Project) -> str | None:
    """Finish such a restore, or undo it if that fails, and return the words to show."""
    if not restoring_marker(project).exists():
        return None
    from gemba_tasks.rollback.restore import finish_interrupted

    return finish_interrupted(project)
