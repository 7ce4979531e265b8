"""Reaching the Docker engine, and saying in plain words why it or a container failed."""

import re
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from docker import APIClient
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from requests import RequestException
from urllib3.exceptions import HTTPError

from gemba_tasks.backends.backend import Exit
from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.text import count, one_line

_NO_SUCH_IMAGE = re.compile("not found|manifest unknown|denied|unauthorized|no matching", re.I)
ENGINE_LOST = Exit(None, "lost its container: the Docker engine stopped or restarted")
REMOVED = Exit(None, "lost its container: it was removed")
_KILLED = 128 + signal.SIGKILL


def engine_address() -> str:
    """The engine that the caller's `docker` command would use."""
    variables = caller.environment()
    address = variables.get("DOCKER_HOST")
    if not address:
        address = ContextAPI.kwargs_from_context(environment=variables).get("base_url")
    parts = urlsplit(address or "")
    if parts.scheme.endswith("unix") or (
        parts.scheme == "tcp" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    ):
        return str(address)
    raise Refused(
        "docker_not_local",
        f"the Docker engine must be on this machine, to mount the worktree, and not {address}.",
        "Set DOCKER_HOST to a local socket, as in unix:///var/run/docker.sock\n"
        "Or choose a local context:  docker context use default",
    )


@contextmanager
def connected(address: str) -> Iterator[APIClient]:
    """A client whose failures, inside the block, become errors with a cause and a fix."""
    try:
        with closing(APIClient(address, timeout=120)) as api:
            api.trust_env = False  # A proxy cannot reach an engine on this machine.
            yield api
    except APIError as error:
        kind = TransientError if error.status_code in (409, 502, 503, 504) else GembaError
        raise kind(
            "docker_failed",
            f"Docker refused: {error.explanation}",
            "Mend what Docker names, in the engine or in [agent.container], and try again.",
        ) from error
    except (DockerException, RequestException, HTTPError) as error:
        if "Permission" in str(error):
            raise Refused(
                "docker_forbidden",
                f"you have no permission to use the Docker engine at {address}.",
                "Join its group and log in again:  sudo usermod -aG docker $USER",
            ) from error
        raise TransientError(
            "docker_unreachable",
            f"no Docker engine answers at {address}.",
            "Install and start Docker, or set DOCKER_HOST to an engine that is running.",
        ) from error


def ensure_image(api: APIClient, image: str) -> str:
    """The image's id. An image that the engine lacks is pulled."""
    try:
        return _image_id(api, image)
    except ImageNotFound:
        progress.report(f"Pulling the image {image}")
    try:
        fault = _pull(api, image)
    except APIError as error:
        fault = str(error.explanation)
    if fault:
        kind = Refused if _NO_SUCH_IMAGE.search(fault) else TransientError
        raise kind(
            "image_missing",
            f"the image {image} is not on this machine, and pulling it failed: "
            + one_line(fault, 400),
            "Check `image` in [agent.container], your network and `docker login`.\n"
            f"Or build it:  docker build -t {image} FOLDER",
        )
    return _image_id(api, image)


def _image_id(api: APIClient, image: str) -> str:
    return str(api.inspect_image(image)["Id"])  # type: ignore[no-untyped-call]


def _pull(api: APIClient, image: str) -> str | None:
    """Pull, and return what went wrong."""
    received: dict[str, int] = {}
    last_report = 0.0
    for event in api.pull(image, stream=True, decode=True):
        if "error" in event:
            return str(event["error"])
        if event.get("status") == "Downloading":
            received[event["id"]] = event["progressDetail"].get("current", 0)
            if time.monotonic() - last_report > 2:
                last_report = time.monotonic()
                amount = f"{sum(received.values()) / 1e6:,.0f} MB"
                progress.report(f"Pulling {image}: {amount} of {count(len(received), 'layer')}")
    progress.report(f"Pulled {image}")
    return None


def exit_of(address: str, container: str) -> Exit | None:
    """Say why a container ended, or None if it still runs. Ask once its output has ended."""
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
