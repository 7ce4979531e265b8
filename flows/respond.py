from pathlib import Path

from prefect import flow

from gemba_tasks.ledger.escalations import find_escalation
from gemba_tasks.runs.questions import await_answer, introduce, take_last_answer
from gemba_tasks.runs.replies import Conclusion, with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="respond {escalation_id}")
@with_request_context
def respond(project: Path, escalation_id: str) -> Conclusion:
    """Stay Paused until an escalation is answered. Resume shows the question and its answers.

    Args:
        project: The absolute path of the repository.
        escalation_id: An open escalation. An advisory one is given such a run by itself.
    """
    found = find_project(project)
    escalation = find_escalation(found, escalation_id)
    introduce(found, escalation)
    reply = take_last_answer(found, escalation)
    escalation = find_escalation(found, escalation_id)
    if not escalation.closed_at:
        await_answer(escalation, reply.refusal)
    return Conclusion(None, f"{escalation.id} is closed: {reply.result or escalation.resolution}")
