"""The events that start runs."""

from prefect.events import DeploymentEventTrigger

from gemba_tasks.core.settings import host_name, load_settings

# Anyone with the password may emit the event. `string` keeps a payload from passing a
# dictionary, which Prefect would evaluate.
BEAD_READY = DeploymentEventTrigger(
    name="Dispatch a ready bead",
    expect={"gemba.bead.ready"},
    # In a work pool every host has this trigger, and two may have a clone at the same path.
    match={"gemba.host": host_name()} if load_settings().prefect.work_pool else {},
    for_each={"prefect.resource.id"},
    parameters={
        "project": "{{ event.payload.project | string }}",
        "bead_id": "{{ event.payload.bead | string }}",
        "source": "{{ event.payload.get('source', '') | string }}",
    },
)

# The notices themselves, and where they go, stay on the host.
NOTICE_POSTED = DeploymentEventTrigger(
    name="Send the notices",
    expect={"gemba.notice.posted"},
    match={"gemba.host": host_name()} if load_settings().prefect.api_url else {},
)
