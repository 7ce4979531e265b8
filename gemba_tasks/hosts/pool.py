"""The hosts of a work pool: each has a queue of its name, and its own deployment of each flow."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import quote

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings, host_name, load_settings, user_config_path

# Sends a body to a path of Prefect's API, and returns the answer.
Post = Callable[[str, object], Any]
HOSTED_DISPATCH = "hosted-dispatch"
HOST_TAG = "gemba-host:"


def shared_projects(settings: Settings) -> list[Project]:
    return [Project(path.expanduser().resolve()) for path in settings.host.projects]


def is_shared(project: Project, settings: Settings) -> bool:
    """Whether the project may leave this host. Only the user's own settings can allow that."""
    return bool(settings.prefect.work_pool) and project in shared_projects(settings)


def pool_name(settings: Settings) -> str:
    if settings.prefect.api_url and settings.prefect.work_pool:
        return settings.prefect.work_pool
    raise Refused(
        "no_work_pool",
        "several hosts need both prefect.api_url and prefect.work_pool.",
        f"Set them in {user_config_path()}",
    )


def deployments_of(post: Post, flow: str) -> dict[str, str]:
    """The id of each host's deployment of the flow, by the host's name."""
    pool = pool_name(load_settings())
    wanted = {"flows": {"name": {"any_": [flow]}}, "work_pools": {"name": {"any_": [pool]}}}
    return {
        each["work_queue_name"]: each["id"]
        for each in post("/deployments/filter", wanted)
        if f"{HOST_TAG}{each['work_queue_name']}" in each["tags"]
    }


def ready_hosts(post: Post, flow: str = HOSTED_DISPATCH) -> dict[str, str]:
    """As `deployments_of`, for the hosts whose worker is asking for work."""
    if not (deployments := deployments_of(post, flow)):
        return {}
    settings = load_settings()
    polled = {
        queue["name"]: datetime.fromisoformat(queue["last_polled"]).timestamp()
        for queue in post(f"/work_pools/{quote(pool_name(settings))}/queues/filter", {})
        if queue["name"] in deployments and queue["status"] == "READY" and queue["last_polled"]
    }
    # Prefect takes over a minute to notice a silent queue. These times are all of its clock.
    since = max(polled.values(), default=0) - settings.host.lease_seconds
    return {host: deployments[host] for host, at in polled.items() if at >= since}


def require_hosts(post: Post) -> dict[str, str]:
    if hosts := ready_hosts(post):
        return hosts
    raise Refused(
        "no_host",
        f'no worker is running in the work pool "{pool_name(load_settings())}".',
        "Start one on each host that should take beads:  gemba worker",
    )


def require_own_run(tags: list[str]) -> None:
    """Refuse a run that is tagged for another host, since its paths are not this host's."""
    for tag in tags:
        if tag.startswith(HOST_TAG):
            require_host(tag.removeprefix(HOST_TAG))


def require_host(meant: str) -> None:
    if meant != host_name():
        raise Refused(
            "wrong_host",
            f"this run is for the host {meant}, and was taken by {host_name()}.",
            "Let each worker poll only the queue of its own host.name:  gemba worker",
        )


def leave_note(post: Post, flow_run_id: str, note: dict[str, Any]) -> None:
    """Leave a run's reply as an artifact, for the host that asked for the run."""
    about = "For the host that asked for this run."
    data = json.loads(json.dumps(note, default=str))
    artifact = {"type": "result", "data": data, "description": about, "flow_run_id": flow_run_id}
    post("/artifacts/", artifact)


def read_note(post: Post, flow_run_id: str) -> dict[str, Any]:
    wanted = {"flow_run_id": {"any_": [flow_run_id]}, "type": {"any_": ["result"]}}
    found = post("/artifacts/filter", {"artifacts": wanted, "sort": "CREATED_DESC", "limit": 1})
    return dict(found[0]["data"]) if found else {}
