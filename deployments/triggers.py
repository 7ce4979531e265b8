"""The events that start runs."""

from prefect.events import DeploymentEventTrigger

# Anyone with the password may emit the event. `string` keeps a payload from passing a
# dictionary, which Prefect would evaluate.
BEAD_READY = DeploymentEventTrigger(
    name="Dispatch a ready bead",
    expect={"gemba.bead.ready"},
    for_each={"prefect.resource.id"},
    parameters={
        "project": "{{ event.payload.project | string }}",
        "bead_id": "{{ event.payload.bead | string }}",
        "source": "{{ event.payload.get('source', '') | string }}",
    },
)
