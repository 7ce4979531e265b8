"""Registering a deployment at each start, and keeping what the operator has changed in the UI."""

import hashlib
import json
from typing import cast
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound

from .table import FLOWS


def register(client: SyncPrefectClient, deployment: RunnerDeployment) -> UUID:
    """Bring the deployment's form up to date.

    Prefect's `apply` also replaces its schedules and automations. So that is called only when
    Gemba's own have changed, which the version tells, and what was switched off then stays off.
    """
    starts = deployment.model_dump(mode="json", include={"schedules", "triggers"})
    deployment.version = hashlib.sha256(json.dumps(starts).encode()).hexdigest()[:12]
    try:
        found = client.read_deployment_by_name(deployment.full_name)
    except ObjectNotFound:
        return cast(UUID, deployment.apply())
    automations = client.read_resource_related_automations(f"prefect.deployment.{found.id}")
    enabled = {each.name: each.enabled for each in automations}
    triggers = cast(list[DeploymentEventTrigger], deployment.triggers)
    if found.version == deployment.version and all(str(it.name) in enabled for it in triggers):
        form = DeploymentUpdate(
            description=deployment.description,
            entrypoint=deployment.entrypoint,
            parameter_openapi_schema=FLOWS[
                str(deployment.flow_name)
            ].parameters.model_dump_for_openapi(),
        )
        client.update_deployment(found.id, form)
        return found.id
    deployment.paused = found.paused
    deployment.triggers = [
        each.model_copy(update={"enabled": enabled.get(str(each.name), True)}) for each in triggers
    ]
    for schedule in deployment.schedules or ():
        schedule.active = all(each.active for each in found.schedules)
    for earlier in found.schedules:  # One with a slug would make Prefect refuse those without.
        client.delete_deployment_schedule(found.id, earlier.id)
    return cast(UUID, deployment.apply())
