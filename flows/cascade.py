from pathlib import Path
from typing import Any

from prefect import Flow, flow
from prefect.client.schemas.objects import FlowRun, State

from gemba_tasks.epics.cascade import EpicOrder
from gemba_tasks.runs.checkpoint_steps import take_project_checkpoint
from gemba_tasks.runs.current import is_first_try
from gemba_tasks.runs.epic_children import start_child
from gemba_tasks.runs.epic_page import show_progress
from gemba_tasks.runs.epic_steps import (
    cancel_epic_of_run,
    checkpoint_after_epic,
    open_epic,
    outcome_of,
    refresh_epic,
    running_epic,
    watch,
)
from gemba_tasks.runs.publish_steps import check_publishing, publish_finished
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.scm.layout import find_project


def end_the_children(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    cancel_epic_of_run(Path(flow_run.parameters["project"]), str(flow_run.id))


@flow(flow_run_name="cascade {epic_id}", on_cancellation=[end_the_children])
@with_request_context
def cascade(
    project: Path,
    epic_id: str,
    agent: str | None = None,
    limit: int | None = None,
    base: str | None = None,
    publish: bool = False,
    retry_failed: bool = True,
) -> dict[str, Any]:
    """Dispatch each bead of an epic as it becomes ready, and gather the work on one branch.

    Args:
        project: The absolute path of the repository.
        epic_id: An epic or a milestone.
        agent: A name from `gemba agents`, for the beads that have no `agent:` label.
        limit: How many beads run at once. Default: `dispatch.limit` in the settings.
        base: What the epic's branch starts from. Default: the default branch.
        publish: Push the epic's branch and open its pull request once it is done.
        retry_failed: Give the beads that failed in its last run another try.
    """
    if publish and is_first_try():
        check_publishing(find_project(project))
    with running_epic(
        project, EpicOrder(epic_id, agent, limit, base, publish, retry_failed)
    ) as run:
        if open_epic(run) and retry_failed:
            take_project_checkpoint(run.project, "before-epic")
        for patience in watch(run):
            with patience.tolerate():
                refresh_epic(run)
                for bead in run.choose_next():
                    start_child(run, bead)
                run.prepare_ahead()
                show_progress(run)
        checkpoint_after_epic(run)
        outcome = outcome_of(run)
    if publish:
        outcome["review_url"] = publish_finished(run.project, epic_id)
    return outcome
