"""The warm executor: registers the deployments, then runs each requested run in a thread."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
import threading
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter, EventNameFilter
from prefect.settings import get_current_settings

from gemba_tasks.core.settings import deployment_name, load_settings
from gemba_tasks.runs import current
from gemba_tasks.runs.prefect_internals import flush
from gemba_tasks.service.endpoint import Endpoint, installation

from .housekeeping import start_housekeeping
from .lifeline import exit_with_parent
from .registration import register
from .runner import Runner
from .table import deployments

log = logging.getLogger("gemba")
_STATES = (
    *("Scheduled", "AwaitingRetry", "Resuming", "Late"),
    *("Running", "Suspended", "Cancelling", "Cancelled"),
)


def main() -> None:
    exit_with_parent()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s gemba executor: %(message)s"))
    log.addHandler(handler)
    log.propagate = False
    # Each live session holds a few files and sockets open.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10240) if most > 0 else 10240, most))
    with get_client(sync_client=True) as client:
        endpoint = _register(client)
        runner = Runner(client, {UUID(id_): flow for flow, id_ in endpoint.deployments.items()})
        gc.freeze()
        asyncio.run(_serve(runner, endpoint))
    # Runs in hand stay Running, and the next executor takes them up.
    flushing = threading.Thread(target=flush, daemon=True)
    flushing.start()
    flushing.join(3)
    os._exit(0)


def _register(client: SyncPrefectClient) -> Endpoint:
    prefect = get_current_settings()
    api_url, auth = str(prefect.api.url), prefect.api.auth_string
    own_server = not load_settings().prefect.api_url
    try:
        client.request("GET", "/admin/version", timeout=240 if own_server else 20)
    except httpx.HTTPError as error:
        sys.exit(f"cannot use the Prefect server at {api_url} ({error}); check prefect.api_url")
    table = deployments(deployment_name())
    return Endpoint(
        pid=os.getppid(),
        url=api_url.removesuffix("/api"),
        api_url=api_url,
        auth=auth.get_secret_value() if auth else None,
        deployments={flow: str(register(client, each)) for flow, each in table.items()},
        installation=installation(),
    )


async def _serve(runner: Runner, endpoint: Endpoint) -> None:
    stopping, listening = asyncio.Event(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    listener = asyncio.create_task(_listen(runner, listening))
    await listening.wait()
    runner.start()
    start_housekeeping(runner, endpoint)
    endpoint.publish()
    await stopping.wait()
    listener.cancel()


async def _listen(runner: Runner, listening: asyncio.Event) -> None:
    """Wake the runner at each change of a run. It also polls, so a lost event only delays it."""
    wanted = EventFilter(
        event=EventNameFilter(name=[f"prefect.flow-run.{name}" for name in _STATES])
    )
    while True:
        try:
            async with get_events_subscriber(filter=wanted, reconnection_attempts=0) as events:
                listening.set()
                runner.look_around()
                async for event in events:
                    run_id = event.resource.id.removeprefix("prefect.flow-run.")
                    kind = event.resource.get("prefect.state-type")
                    if kind == "SCHEDULED":
                        runner.look_for_due_runs()
                    elif kind != "RUNNING":
                        runner.look_around()
                    elif resumed := current.on_resume.get(run_id):
                        resumed()
        except Exception as error:
            log.warning("the event stream broke: %r", error)
        listening.set()
        await asyncio.sleep(1)


if __name__ == "__main__":
    main()
