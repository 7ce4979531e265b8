"""Running a checkpoint or a rollback on the host that has the session's worktree."""

import os
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, error_from_json
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import placements
from gemba_tasks.service.api import call_api
from gemba_tasks.service.calls import FINAL_STATES, call_flow
from gemba_tasks.service.lifecycle import ensure_service
from gemba_tasks.service.requests import FROM_ANOTHER_HOST

_START_SECONDS = 90


def call_at_worktree(project: Project, flow: str, parameters: Mapping[str, Any]) -> Any:
    """As `call_flow`, for a flow that takes a `session` or the nonce to `confirm`."""
    if nonce := parameters.get("confirm"):
        placement = placements.of_plan(project, nonce)
    else:
        session = parameters.get("session")
        placement = placements.of_session(project, session) if session else None
    if placement is None:
        return call_flow(flow, parameters)
    there = {"project": placement.root, "worktree": None, "session": placement.session}
    result = _call_on(placement.host, flow, {**parameters, **there})
    if planned_now := result.get("nonce"):
        placements.remember_plan(project, planned_now, placement)
    return result | {"host": placement.host}


def _call_on(host: str, flow: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    from gemba_tasks.hosts import pool

    endpoint = ensure_service()
    post = partial(call_api, endpoint, "POST")
    away = Refused(
        "host_away",
        f"the worktree is on {host}, whose worker is not answering.",
        f"Run this command on {host}, or start its worker there:  gemba worker",
    )
    if not (deployment := pool.ready_hosts(post, flow).get(host)):
        raise away
    progress.report(f"The worktree is on {host}; waiting for its worker...")
    body = {"parameters": parameters, "idempotency_key": FROM_ANOTHER_HOST + os.urandom(12).hex()}
    run = post(f"/deployments/{deployment}/create_flow_run", body)
    path, deadline = f"/flow_runs/{run['id']}", time.monotonic() + _START_SECONDS
    try:
        while run and run["state_type"] not in FINAL_STATES:
            if time.monotonic() > deadline:
                if run["state_type"] == "SCHEDULED":
                    raise away
                if host not in pool.ready_hosts(post, flow):
                    break
                deadline = time.monotonic() + 10
            time.sleep(0.2)
            run = call_api(endpoint, "GET", path)
    finally:
        if run and run["state_type"] == "SCHEDULED":  # A late restore would surprise the user.
            post(f"{path}/set_state", {"state": {"type": "CANCELLING"}})
    reply = pool.read_note(post, run["id"]) if run else {}
    if "error" in reply:
        raise error_from_json(reply["error"], reply["exit_status"])
    if "result" not in reply:
        fix = f"See:  {endpoint.run_url(run['id'])}" if run else ""
        raise GembaError("run_ended", f"the run on {host} gave no answer.", fix)
    return dict(reply["result"])
