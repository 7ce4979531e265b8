from pathlib import Path
from typing import Any

from prefect import Flow, flow
from prefect.client.schemas.objects import FlowRun, State

from gemba_tasks.runs.current import why_stopped
from gemba_tasks.runs.follow_steps import (
    begin_round,
    following,
    looks,
    outcome_of,
    outlasting,
    push_fix,
    see_round_through,
    stop_following,
)
from gemba_tasks.runs.replies import Conclusion, with_request_context


def stop(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    stop_following(Path(flow_run.parameters["project"]), str(flow_run.id), why_stopped(state))


@flow(flow_run_name="follow {bead_id}", on_cancellation=[stop])
@with_request_context
def follow_pull_request(project: Path, bead_id: str) -> Conclusion:
    """Give a pull request's failed checks, conflicts and reviews to an agent, and push each fix.

    Args:
        project: The absolute path of the repository.
        bead_id: A bead or an epic that was published with `follow`.
    """
    with following(project, bead_id) as follower:
        for _ in looks(follower):
            with outlasting(follower):
                if not (pull := follower.look()):
                    break
                if follower.round:
                    see_round_through(follower)
                elif follower.can_push():
                    push_fix(follower, pull)
                elif concerns := follower.concerns(pull):
                    begin_round(follower, pull, concerns)
    return outcome_of(follower)
