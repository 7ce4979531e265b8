from pathlib import Path

from prefect import flow

from gemba_tasks.core.errors import GembaError
from gemba_tasks.runs.merge_steps import (
    check_merge,
    move_branch,
    plan_merge,
    resume_waiting,
    send_to_agent,
    show_merge,
)
from gemba_tasks.runs.replies import Conclusion, with_request_context
from gemba_tasks.scm.layout import find_project

MOST_CHECKS = 10


@flow(flow_run_name="merge {bead_id}")
@with_request_context
def merge(project: Path, bead_id: str, into: str | None = None) -> Conclusion:
    """Merge finished work into a branch of yours, once the result has passed the check.

    Args:
        project: The absolute path of the repository.
        bead_id: A finished bead or epic.
        into: A local branch. Default: the one that the work started from.
    """
    repository = find_project(project)
    resume_waiting(repository)
    for _ in range(MOST_CHECKS):
        plan = plan_merge(repository, bead_id, into)
        if plan.already:
            return show_merge(plan)
        verdict = check_merge(plan)
        if not verdict.passed:
            send_to_agent(plan, verdict)
        elif move_branch(plan, verdict.commit):
            return show_merge(plan)
    message = f"nothing is merged: {plan.into} kept moving, through {MOST_CHECKS} checks."
    raise GembaError("target_moved", message, "Merge again once it is quiet.")
