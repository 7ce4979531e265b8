from pathlib import Path

from prefect import flow

from gemba_tasks.runs.checkpoint_steps import (
    conclude_checkpoint,
    take_project_checkpoint,
    take_worktree_checkpoint,
)
from gemba_tasks.runs.replies import Conclusion, with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="checkpoint {project.name}")
@with_request_context
def checkpoint(
    project: Path,
    worktree: Path | None = None,
    session: str | None = None,
    whole_project: bool = False,
    label: str | None = None,
) -> Conclusion:
    """Save a worktree, or the whole project, so that it can be restored.

    Args:
        project: The absolute path of the repository.
        worktree: The worktree to save. Default: the main checkout.
        session: Save this session's worktree instead.
        whole_project: Save the main checkout, every bead worktree and the beads.
        label: A name to restore it by. A labelled checkpoint is never pruned.
    """
    found = find_project(project)
    if whole_project:
        return conclude_checkpoint(found, take_project_checkpoint(found, "manual", label))
    return conclude_checkpoint(found, take_worktree_checkpoint(found, worktree, session, label))
