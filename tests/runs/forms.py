"""The requests that the Prefect UI makes for its forms and menu items."""

import json
from datetime import UTC, datetime, timedelta

from tests.support.waiting import wait_for


def await_form(service, run_id):
    """The description of the run's resume form, which is saved just after the run pauses."""

    def saved():
        state = service.run(run_id)["state"]
        keys = state["type"] == "PAUSED" and state["state_details"]["run_input_keyset"]
        query = {"prefix": "paused", "limit": 100}
        found = service.api("POST", f"/flow_runs/{run_id}/input/filter", query)
        values = {each["key"]: each["value"] for each in found}
        return keys and keys["schema"] in values and values.get(keys["description"])

    return wait_for(saved, "the resume form")


def submit(service, flow, **fields):
    """Start a custom run, and return its id."""
    body = {"parameters": json.loads(json.dumps(fields, default=str))}
    path = f"/deployments/{service.endpoint.deployments[flow]}/create_flow_run"
    return service.api("POST", path, body)["id"]


def ending(service, run_id):
    """The run once it has ended, as its name and "STATE: MESSAGE"."""
    run = service.await_state(run_id, "COMPLETED", "FAILED", "CANCELLED", "CRASHED")
    return run["name"], f"{run['state_name']}: {run['state']['message']}"


def resume(service, run_id, **answer):
    return service.api("POST", f"/flow_runs/{run_id}/resume", {"run_input": answer})["status"]


def cancel(service, run_id):
    _force(service, run_id, type="CANCELLING", name="Cancelling")


def retry(service, run_id):
    _force(service, run_id, type="SCHEDULED", name="AwaitingRetry", message="Retry from the UI")


def pause(service, run_id, seconds):
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    details = {"pause_timeout": until.isoformat(), "pause_reschedule": True}
    _force(service, run_id, type="PAUSED", name="Suspended", state_details=details)


def runs_tagged(service, repo, tag="project:app"):
    """The repository's runs that the Runs page lists for a tag, by name."""
    query = {"flow_runs": {"tags": {"all_": [tag]}}, "sort": "EXPECTED_START_TIME_DESC"}
    found = service.api("POST", "/flow_runs/filter", query)
    return {run["name"]: run for run in found if run["parameters"]["project"] == str(repo.path)}


def _force(service, run_id, **state):
    service.api("POST", f"/flow_runs/{run_id}/set_state", {"state": state, "force": True})
