"""Making, finding and removing containers. Every one is made here, with the same limits."""

import hashlib
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.types import LogConfig
from requests import RequestException

from gemba_tasks.backends.docker import mounts
from gemba_tasks.backends.docker.engine import connected
from gemba_tasks.backends.docker.launch_files import SCRIPT
from gemba_tasks.backends.docker.layout import Sandbox
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home, state_folder
from gemba_tasks.ledger.profile import Container
from gemba_tasks.ledger.sessions import Session

HOME_LABEL = "gemba.home"
SESSION_LABEL = "gemba.session"
TRIAL = "image-trial"
"""Owns the container in which an image is tried, before there is a session."""

_TRIAL_SECONDS = 300
_GRACE_SECONDS = 3


def create(
    api: APIClient,
    box: Container,
    command: list[str],
    *,
    owner: str,
    user: str,
    cpus: float | None,
    binds: list[Any],
    **details: Any,
) -> str:
    memory = mounts.size_in_bytes(box.memory)
    limits = api.create_host_config(
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        read_only=box.read_only_rootfs,
        network_mode=box.network.removeprefix("bridge:"),
        pids_limit=box.pids_limit,
        mem_limit=memory,
        memswap_limit=memory,
        nano_cpus=int(cpus * 1e9) if cpus else None,
        # Where the engine remaps users, files would not be the user's own.
        userns_mode="host",
        init=True,
        mounts=binds,
        tmpfs=mounts.temporary_folders(box),
        # Output goes through Gemba alone, which masks secrets.
        log_config=LogConfig(type="none"),
    )
    labels = {HOME_LABEL: _home_label(), SESSION_LABEL: owner}
    created = api.create_container(
        box.image,
        entrypoint=["/bin/sh"],
        command=command,
        user=user,
        labels=labels | details.pop("labels", {}),
        host_config=limits,
        healthcheck={"test": ["NONE"]},
        environment={"TINI_KILL_PROCESS_GROUP": "1"},
        use_config_proxy=False,
        detach=True,
        **details,
    )
    return str(created["Id"])


def create_for(
    api: APIClient, session: Session, box: Container, sandbox: Sandbox, launch: Path, **details: Any
) -> str:
    """A container that runs the files in `launch`, in the session's worktree."""
    return create(
        api,
        box,
        [SCRIPT],
        owner=session.id,
        user=sandbox.user,
        cpus=sandbox.cpus,
        binds=mounts.binds(session, box, sandbox, launch),
        labels={"gemba.bead": session.bead},
        **details,
    )


def owned_by(api: APIClient, session_id: str | None) -> list[dict[str, Any]]:
    """The session's containers or, with None, all of this `GEMBA_HOME`'s."""
    session = f"{SESSION_LABEL}={session_id}" if session_id else SESSION_LABEL
    labels = [f"{HOME_LABEL}={_home_label()}", session]
    return list(api.containers(all=True, filters={"label": labels}))


def set_frozen(api: APIClient, session_id: str, frozen: bool) -> None:
    change, before = (api.pause, "running") if frozen else (api.unpause, "paused")
    for container in owned_by(api, session_id):
        if container["State"] == before:
            try:
                change(container["Id"])
            except APIError:
                # It may have exited since it was listed.
                with suppress(NotFound):
                    if api.inspect_container(container["Id"])["State"]["Status"] == before:
                        raise


def end_all(api: APIClient, session_id: str) -> None:
    """Ask, wait a little, then remove."""
    set_frozen(api, session_id, False)
    for container in owned_by(api, session_id):
        if container["State"] == "running":
            with suppress(RequestException):
                # Interactive shells ignore SIGTERM.
                for name in ("SIGTERM", "SIGHUP"):
                    api.kill(container["Id"], name)
                api.wait(container["Id"], timeout=_GRACE_SECONDS)
        remove(api, container["Id"])


def remove(api: APIClient, container: str) -> None:
    with suppress(NotFound):
        try:
            api.remove_container(container, v=True, force=True)
        except APIError as error:
            if error.status_code != 409:  # Someone else is removing it.
                raise


def remember_engine(address: str) -> None:
    """Only engines that this `GEMBA_HOME` has used are ever swept."""
    name = hashlib.sha256(address.encode()).hexdigest()[:12]
    write_atomically(state_folder("docker", "engines") / name, address.encode())


def sweep(live_session_ids: Callable[[], Collection[str]]) -> None:
    for record in home().glob("docker/engines/[!.]*"):
        with suppress(GembaError), connected(record.read_text()) as api:
            found = owned_by(api, None)
            live = live_session_ids()
            for container in found:
                owner = container["Labels"][SESSION_LABEL]
                trying = owner == TRIAL and time.time() - container["Created"] < _TRIAL_SECONDS
                if owner not in live and not trying:
                    remove(api, container["Id"])


def _home_label() -> str:
    return os.path.realpath(home())
