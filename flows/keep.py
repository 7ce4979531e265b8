from pathlib import Path
from typing import Any

from prefect import Flow, flow
from prefect.client.schemas.objects import FlowRun, State

from gemba_tasks.ledger.sessions import find_session
from gemba_tasks.runs.current import why_stopped
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.runs.session_page import tag_run
from gemba_tasks.runs.session_steps import (
    actions,
    checkpoint_turn,
    restart_agent,
    send_feedback,
    supervising,
    verify_later_commits,
)
from gemba_tasks.scm.layout import find_project
from gemba_tasks.sessions.lifecycle import Action, set_outcome
from gemba_tasks.work.ending import end_session, finalize


def end_the_session(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    project = find_project(Path(flow_run.parameters["project"]))
    end_session(find_session(project, flow_run.parameters["session_id"]), why_stopped(state))


@flow(flow_run_name="keep {session_id}", on_cancellation=[end_the_session])
@with_request_context
def keep(project: Path, session_id: str) -> None:
    """Checkpoint and check the further turns of an agent that was kept after its bead closed.

    Args:
        project: The absolute path of the repository.
        session_id: A session that was dispatched with `keep`.
    """
    session = find_session(find_project(project), session_id)
    with supervising(session):
        tag_run(session)
        for now, action in actions(session):
            match action:
                case Action.RESTART:
                    restart_agent(now)
                case Action.CHECKPOINT:
                    checkpoint_turn(now)
                    verify_later_commits(now)
                case Action.SEND:
                    send_feedback(now)
        finalize(set_outcome(session, "completed", ""))
