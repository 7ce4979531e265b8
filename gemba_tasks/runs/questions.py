"""A Paused `respond` run for each escalation that no bead's run is paused for.

An advisory escalation stops nothing, and may outlive its bead's run. Its own run waits with no
thread, and starts from the top when it is resumed.
"""

from contextlib import suppress
from typing import NoReturn

from prefect import get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound, Pause
from prefect.states import Scheduled

from gemba_tasks.core import caller
from gemba_tasks.core.project import Project, in_every_project
from gemba_tasks.core.settings import deployment_name
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger.escalations import Escalation, open_escalations
from gemba_tasks.ledger.sessions import find_session
from gemba_tasks.runs import current, paused_run
from gemba_tasks.runs.children import read_runs
from gemba_tasks.runs.paused_run import Reply
from gemba_tasks.runs.prefect_internals import form_of
from gemba_tasks.service.endpoint import Endpoint
from gemba_tasks.service.requests import Request

RESPOND = "respond"
_asked: set[str] = set()


def ask(client: SyncPrefectClient, project: Project, escalation: Escalation) -> FlowRun | None:
    """Return the escalation's own run, which is made once. None if its deployment is deleted."""
    with suppress(ObjectNotFound):
        return client.create_flow_run_from_deployment(
            client.read_deployment_by_name(f"{RESPOND}/{deployment_name()}").id,
            parameters={"project": str(project.root), "escalation_id": escalation.id},
            name=f"{RESPOND} {escalation.id}",
            idempotency_key=f"{RESPOND}-{project.key}-{escalation.id}",
        )
    return None


def run_that_answers(
    client: SyncPrefectClient, project: Project, escalation: Escalation
) -> str | None:
    """Return the id of a run whose Resume answers this open escalation."""
    run = _run_of_session(client, project, escalation)
    if not (run and run.state and paused_run.asks(run.state, escalation)):
        run = ask(client, project, escalation)
        if run and run.state and run.state.is_final():  # Someone cancelled it.
            client.set_flow_run_state(run.id, Scheduled(), force=True)
    return str(run.id) if run else None


def follow_escalations(client: SyncPrefectClient, endpoint: Endpoint) -> None:
    """Give each advisory escalation its run, and let those end that were closed elsewhere."""
    paused = {"type": {"any_": ["PAUSED"]}}
    ours = {"deployment_id": {"any_": [endpoint.deployments[RESPOND]]}, "state": paused}
    runs = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(ours))
    waiting = in_every_project(lambda it: [(it, each) for each in open_escalations(it)])
    still_open = {escalation.id for _, escalation in waiting}
    for run in runs:
        if run.parameters["escalation_id"].lower() not in still_open:
            client.set_flow_run_state(run.id, Scheduled(name="Resuming"))
    for project, escalation in waiting:
        if not escalation.blocking and escalation.id not in _asked and project.root.is_dir():
            ask(client, project, escalation)
            _asked.add(escalation.id)


def introduce(project: Project, escalation: Escalation) -> None:
    session = find_session(project, escalation.session)
    current.add_title(f"{escalation.kind} of {session.bead}, {session.title}")
    current.tag(bead=session.bead, epic=session.epic)


def take_last_answer(project: Project, escalation: Escalation) -> Reply:
    """Carry out the answer that this run was resumed with, if there is one."""
    client = current.client()
    states = sorted(client.read_flow_run_states(current.flow_run().id), key=lambda s: s.timestamp)
    forms = [form for form in map(form_of, states) if form]
    if not forms:
        return Reply()
    # An answer may dispatch the bead again, and its agent needs the keys that the last one had.
    run = _run_of_session(client, project, escalation)
    request = Request.find(run.idempotency_key if run else None)
    with caller.acting_for((request and request.environment()) or caller.environment()):
        return paused_run.take_answer(project, forms[-1])


def await_answer(escalation: Escalation, refusal: str) -> NoReturn:
    get_run_logger().warning("%s", one_line(escalation.prompt, 1000))
    paused_run.show_form(escalation, refusal, suspend=True)
    raise Pause(state=current.client().read_flow_run(current.flow_run().id).state)


def _run_of_session(
    client: SyncPrefectClient, project: Project, escalation: Escalation
) -> FlowRun | None:
    run_id = find_session(project, escalation.session).flow_run_id
    return read_runs(client, [run_id]).get(run_id) if run_id else None
