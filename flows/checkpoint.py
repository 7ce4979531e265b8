from pathlib import Path
from typing import Any

from prefect import flow

from gemba_tasks.runs.checkpoint_steps import take_project_checkpoint, take_worktree_checkpoint
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="checkpoint {project.name}")
@with_request_context
def checkpoint(
    project: Path,
    worktree: Path | None = None,
    session: str | None = None,
    whole_project: bool = False,
    label: str | None = None,
) -> dict[str, Any]:
    """Save a worktree, or the whole project, so that it can be restored.

    Args:
        project: The absolute path of the repository.
        worktree: The worktree to save. Default: the main checkout.
        session: Save this session's worktree instead.
        whole_project: Save the main checkout, every bead worktree and the beads.
        label: A name to restore it by. A labelled checkpoint is never pruned.
    """
    if whole_project:
        return take_project_checkpoint(find_project(project), "manual", label).as_json()
    return take_worktree_checkpoint(find_project(project), worktree, session, label).as_json()
