from pathlib import Path

from prefect import flow

from gemba_tasks.rollback.request import RestoreRequest
from gemba_tasks.runs.checkpoint_steps import carry_out_plan, make_plan
from gemba_tasks.runs.replies import Conclusion, with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="rollback {project.name}")
@with_request_context
def rollback(
    project: Path,
    target: str | None = None,
    confirm: str | None = None,
    worktree: Path | None = None,
    session: str | None = None,
    whole_project: bool = False,
    paths: list[str] | None = None,
    head: bool = False,
    turns: int | None = None,
    epic: str | None = None,
) -> Conclusion:
    """Plan a restore, which changes nothing; or carry out a plan, given its nonce.

    Args:
        project: The absolute path of the repository.
        target: A checkpoint id or label, a commit, undo, or a time such as yesterday.
        confirm: The nonce in an earlier run's plan. With it, the other fields do not count.
        worktree: The worktree to restore. Default: the main checkout.
        session: Restore this session's worktree instead.
        whole_project: Restore the main checkout, the bead worktrees, the beads and the branches.
        paths: Restore only these files and folders, given from the worktree's root.
        head: Move the branch back too, unless that would drop a pushed commit.
        turns: With a session: take back this many turns.
        epic: With no target: take back this epic, and nothing else.
    """
    if confirm is not None:
        return carry_out_plan(find_project(project), confirm)
    request = RestoreRequest(
        target, worktree, session, whole_project, paths or (), head, turns, epic
    )
    return make_plan(find_project(project), request)
