"""Why a container is no longer running."""

import signal
import time
from datetime import datetime
from typing import Any

from docker import APIClient
from docker.errors import NotFound

from gemba_tasks.backends.backend import Exit
from gemba_tasks.backends.docker.engine import connected
from gemba_tasks.core.errors import GembaError, TransientError

ENGINE_LOST = Exit(None, "lost its container: the Docker engine stopped or restarted")
REMOVED = Exit(None, "lost its container: it was removed")
_KILLED = 128 + signal.SIGKILL


def ending_of(address: str, container: str) -> Exit | None:
    """None if it still runs. Ask once its output has ended."""
    # An engine that is shutting down ends containers with a signal that they may answer with
    # status 0. It takes no new connections by then, and after a restart it has no events.
    try:
        with connected(address) as api:
            return _ending(api, container)
    except TransientError:
        return ENGINE_LOST
    except GembaError as error:
        return Exit(None, f"lost its container: {error.message}")


def _ending(api: APIClient, container: str) -> Exit | None:
    try:
        found = api.inspect_container(container)
    except NotFound:
        return REMOVED
    if found["State"]["Running"]:
        return None
    status = found["State"]["ExitCode"]
    happened = _events(api, container)
    if not happened or (status == _KILLED and "oom" not in happened):
        time.sleep(0.3)  # An event can come just after the exit.
        happened = _events(api, container)
    if not happened:
        return ENGINE_LOST
    if status and (found["State"]["OOMKilled"] or "oom" in happened):
        limit = f"{found['HostConfig']['Memory'] >> 20:,} MiB"
        advice = "raise memory in [agent.container]"
        return Exit(status, f"ran out of memory, and was killed at its limit of {limit} ({advice})")
    return Exit.of(status)


def _events(api: APIClient, container: str) -> list[str]:
    # By the engine's clock, which in a virtual machine is not the host's.
    now: Any = f"{datetime.fromisoformat(api.info()['SystemTime']).timestamp():.6f}"
    past = api.events(since=1, until=now, filters={"container": container}, decode=True)
    return [event["Action"] for event in past]
