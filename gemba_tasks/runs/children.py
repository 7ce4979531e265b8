"""Starting a deployment's run from inside another run."""

from collections.abc import Mapping
from uuid import UUID, uuid4

from prefect import Task
from prefect.client.schemas.objects import FlowRun
from prefect.states import Pending

from gemba_tasks.runs import current
from gemba_tasks.service.requests import Request


def start_run(
    flow: str,
    parameters: Mapping[str, object],
    *,
    name: str,
    child: bool = True,
    deployment_id: UUID | None = None,
) -> FlowRun:
    """Request a run of `flow` with the caller's environment, by default beside this run.

    `run_deployment` would do, but for the environment, which must not pass through Prefect.
    The run's reply is `Request.find(run.idempotency_key).reply()`.
    """
    client, parent = current.client(), current.flow_run()
    if deployment_id is None:
        assert parent.deployment_id is not None
        beside = client.read_deployment(parent.deployment_id).name
        deployment_id = client.read_deployment_by_name(f"{flow}/{beside}").id
    link = None
    if child:
        # The UI shows a run as a child through a task of the parent that stands for it.
        stand_in = Task(_nothing, name=name)
        link = client.create_task_run(
            stand_in, parent.id, str(uuid4()), name=name, state=Pending()
        ).id
    return client.create_flow_run_from_deployment(
        deployment_id,
        parameters=dict(parameters),
        name=name,
        idempotency_key=Request.create().key,
        parent_task_run_id=link,
    )


def _nothing() -> None:
    pass
