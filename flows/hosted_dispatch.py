from typing import Any

from prefect import Flow, flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, State

from gemba_tasks.runs.hosts.worker_ticket import fetch_ticket, find_clone, hand_back, holding_ticket
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.runs.session_steps import claim_bead

from .dispatch import end_the_session, see_through


def tell_the_lead(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    with get_client(sync_client=True) as client:
        hand_back(client, str(flow_run.id))


@flow(on_cancellation=[end_the_session, tell_the_lead])
@with_request_context
def hosted_dispatch(repository: str, bead_id: str, ticket_id: str) -> dict[str, Any]:
    """Work on a bead that the lead of an epic gave to this host. Only the lead starts it.

    Args:
        repository: The last two parts of the git remote's address, such as acme/app.
        bead_id: The bead, whose ticket is on that remote.
        ticket_id: The ticket that this run is for.
    """
    project = find_clone(repository)
    with holding_ticket(project, fetch_ticket(project, bead_id, ticket_id)) as holder:
        session = claim_bead(project.root, holder.order)
        holder.guard(session)
        return see_through(session)
