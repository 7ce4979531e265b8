"""Starting a deployment's run from inside another run."""

from collections.abc import Mapping
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun

from gemba_tasks.runs import current
from gemba_tasks.runs.prefect_internals import link_to_child
from gemba_tasks.service.requests import Request

_PAGE = 200


def start_run(
    flow: str,
    parameters: Mapping[str, object],
    *,
    name: str,
    child: bool = True,
    deployment_id: UUID | None = None,
    key: str | None = None,
) -> FlowRun:
    """Request a run of `flow` with the caller's environment, by default beside this run.

    `run_deployment` would do, but for the environment, which must not pass through Prefect.
    The run's reply is `Request.find(run.idempotency_key).reply()`. A run on another host has
    neither environment nor reply, and takes an idempotency `key` of the caller's choosing.
    """
    client, parent = current.client(), current.flow_run()
    if deployment_id is None:
        assert parent.deployment_id is not None
        beside = client.read_deployment(parent.deployment_id).name
        deployment_id = client.read_deployment_by_name(f"{flow}/{beside}").id
    return client.create_flow_run_from_deployment(
        deployment_id,
        parameters=dict(parameters),
        name=name,
        idempotency_key=key or Request.create().key,
        parent_task_run_id=link_to_child(client, parent.id, name) if child else None,
    )


def read_runs(client: SyncPrefectClient, run_ids: list[str]) -> dict[str, FlowRun]:
    """Read these runs, by id. Those that were deleted are left out."""
    return {
        str(run.id): run
        for start in range(0, len(run_ids), _PAGE)
        for run in client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(
                {"id": {"any_": run_ids[start : start + _PAGE]}}
            )
        )
    }
