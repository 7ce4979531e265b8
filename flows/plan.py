import shlex
from pathlib import Path
from typing import Any

from prefect import Flow, flow
from prefect.client.schemas.objects import FlowRun, State

from gemba_tasks.runs.current import why_stopped
from gemba_tasks.runs.plan_steps import begin_planner, check_out, read_draft, seeing_out
from gemba_tasks.runs.replies import Conclusion, with_request_context
from gemba_tasks.runs.session_steps import actions, restart_agent, send_feedback, take_slot
from gemba_tasks.scm.layout import find_project
from gemba_tasks.sessions.lifecycle import Action
from gemba_tasks.work.planner import draft_path, end_planner_of_run, read_request, require_draft


def end_the_planner(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    end_planner_of_run(str(flow_run.id), why_stopped(state))


@flow(flow_run_name="plan for {project.name}", on_cancellation=[end_the_planner])
@with_request_context
def plan(project: Path, request: Path, agent: str, source: str = "") -> Conclusion:
    """Have an agent that cannot write draft a plan. Nothing is filed: `gemba plan` does that.

    Args:
        project: The absolute path of the repository.
        request: The absolute path of a file that says what is to be done.
        agent: A name from `gemba agents`.
        source: The file or the issue that it came from, if an earlier version was filed.
    """
    repository, text = find_project(project), read_request(request)
    draft = draft_path(repository, text, agent)
    if not draft.exists():
        planner = begin_planner(repository, text, agent, source)
        with seeing_out(planner):
            for now, action in actions(planner):
                match action:
                    case Action.START:
                        if take_slot(now):
                            check_out(now)
                            restart_agent(now)
                    case Action.RESTART:
                        restart_agent(now)
                    case Action.SEND:
                        send_feedback(now)
                    case Action.CHECK:
                        read_draft(now, draft)
        require_draft(planner, draft)
    filing = shlex.join(["gemba", "-C", str(repository.root), "plan", str(draft)])
    return Conclusion({"draft": str(draft)}, f"See the draft, and file it:  {filing}", "Drafted")
