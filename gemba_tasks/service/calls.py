"""Running a flow from a command, and hearing how it went."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, TransientError, error_from_json
from gemba_tasks.service.api import call_api
from gemba_tasks.service.endpoint import Endpoint, is_serving
from gemba_tasks.service.lifecycle import ensure_service
from gemba_tasks.service.requests import Request

FINAL_STATES = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
_ASK_SERVER_SECONDS = 3


@dataclass
class Call:
    endpoint: Endpoint
    request: Request
    flow_run_id: str
    _heard: int = 0

    @property
    def url(self) -> str:
        return self.endpoint.run_url(self.flow_run_id)

    def wait(self, until: Callable[[], object] = lambda: None) -> Any:
        """The first true value of `until()`, or else what the flow returned. Raises its error."""
        started = asked = time.monotonic()
        while True:
            early, reply = until(), self.request.reply()
            self._relay_progress()
            if early:
                return early
            if reply and "error" in reply:
                raise error_from_json(reply["error"], reply["exit_status"])
            if reply:
                return reply["result"]
            if time.monotonic() - asked > _ASK_SERVER_SECONDS:
                self._check_on_run()
                asked = time.monotonic()
            time.sleep(0.01 if time.monotonic() - started < 3 else 0.1)

    def expect_another_reply(self) -> None:
        self.request.forget_reply()

    def _relay_progress(self) -> None:
        for message in self.request.told()[self._heard :]:
            self._heard += 1
            progress.report(message)

    def _check_on_run(self) -> None:
        """Catch a run that will never reply."""
        if not is_serving():
            raise GembaError(
                "service_stopped",
                "the service has stopped. Agents keep working, and the run goes on once it is up.",
                "Start it:  gemba serve --detach",
            )
        with suppress(TransientError):
            run = call_api(self.endpoint, "GET", f"/flow_runs/{self.flow_run_id}")
            state = run["state"] if run else {"type": "CRASHED", "name": "deleted", "message": ""}
            if state["type"] in FINAL_STATES and not self.request.reply():
                message = f"the run is {state['name'].lower()}. {state['message'] or ''}".strip()
                raise GembaError("run_ended", message, f"See:  {self.url}")


def start_flow(
    flow: str, parameters: Mapping[str, object], *, endpoint: Endpoint | None = None, **run: object
) -> Call:
    """Request a run with the caller's environment. `run` holds fields such as `name`."""
    endpoint = endpoint or ensure_service()
    request = Request.create()
    path = f"/deployments/{endpoint.deployments[flow]}/create_flow_run"
    body = {"parameters": parameters, "idempotency_key": request.key, **run}
    try:
        created = call_api(endpoint, "POST", path, body)
    except TransientError:
        created = call_api(ensure_service(), "POST", path, body)  # The key makes this safe.
    if created is None:
        raise GembaError(
            "no_deployment",
            f"the deployment of {flow} has been deleted from Prefect.",
            "Register it again:  gemba stop && gemba serve --detach",
        )
    return Call(endpoint, request, created["id"])


def join_run(flow_run_id: str) -> Call | None:
    """Listen to a run that is under way. None if it has ended."""
    endpoint = ensure_service()
    run = call_api(endpoint, "GET", f"/flow_runs/{flow_run_id}")
    if not run or run["state_type"] not in ("SCHEDULED", "PENDING", "RUNNING", "PAUSED"):
        return None
    request = Request.find(run["idempotency_key"])
    if request is None:  # It was started from Prefect, so it will not reply here.
        request = Request.create()
        request.forget_environment()
    request.forget_reply()  # Drop an earlier try's reply.
    return Call(endpoint, request, flow_run_id)


def call_flow(flow: str, parameters: Mapping[str, object]) -> Any:
    """Run a flow to its end, and return what it returned."""
    return start_flow(flow, parameters).wait()


def is_switched_off(endpoint: Endpoint, flow: str) -> bool:
    """Tell whether all that starts a flow by itself has been switched off in the Prefect UI."""
    id_ = endpoint.deployments[flow]
    found = call_api(endpoint, "GET", f"/deployments/{id_}") or {"schedules": []}
    automations = call_api(endpoint, "GET", f"/automations/related-to/prefect.deployment.{id_}")
    switches = [each["active"] and not found["paused"] for each in found["schedules"]]
    switches += [each["enabled"] for each in automations or ()]
    return bool(switches) and not any(switches)


def parameters_of(flow_run_id: str) -> dict[str, Any]:
    """The parameters of a run. Empty if the run has been deleted."""
    run = call_api(ensure_service(), "GET", f"/flow_runs/{flow_run_id}")
    return dict(run["parameters"]) if run else {}
