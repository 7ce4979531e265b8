"""The containers of a session: its agent's, and one for each command. All have the same limits."""

import hashlib
import os
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.types import LogConfig
from requests import RequestException

from gemba_tasks.backends.docker import mounts
from gemba_tasks.backends.docker.engine import ENGINE_LOST, connected, ensure_image, exit_of
from gemba_tasks.backends.docker.git_sync import sync_git
from gemba_tasks.backends.docker.launch_files import SCRIPT, write_launch
from gemba_tasks.backends.docker.layout import ContainerSetup
from gemba_tasks.backends.docker.mounts import worktree_inside
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home, state_folder
from gemba_tasks.core.masking import Mask
from gemba_tasks.ledger.profile import Container
from gemba_tasks.ledger.sessions import Session

HOME_LABEL = "gemba.home"
SESSION_LABEL = "gemba.session"
TRIAL = "image-trial"
"""Owns the container in which an image is tried, before there is a session."""

_TRIAL_SECONDS = 300
_GRACE_SECONDS = 3
_READS_KEYS = ["/bin/sh", "-c", "case $(stty -a < /dev/console) in *-icanon*) ;; *) exit 1; esac"]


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
    api: APIClient,
    session: Session,
    box: Container,
    setup: ContainerSetup,
    launch: Path,
    **details: Any,
) -> str:
    """A container that runs the files in `launch`, in the session's worktree."""
    return create(
        api,
        box,
        [SCRIPT],
        owner=session.id,
        user=setup.user,
        cpus=setup.cpus,
        binds=mounts.binds(session, box, setup, launch),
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
    """Ask the session's containers to end, wait a little, then remove them."""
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
    """Note the engine for `sweep`, which visits only those that this `GEMBA_HOME` has used."""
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


def start_agent(
    session: Session, box: Container, setup: ContainerSetup, command: str, env: Mapping[str, str]
) -> str:
    """Start the container, which runs `command` once the relay is attached. Returns its id."""
    with connected(setup.engine) as api:
        remove(api, _name(session))
        setup.git.forget_locks()
        sync_git(setup.git)
        ensure_image(api, box.image)
        write_launch(setup.agent_launch, session, command, env, box)
        details = {"name": _name(session), "working_dir": box.cwd, "tty": True, "stdin_open": True}
        container = create_for(api, session, box, setup, setup.agent_launch, **details)
        api.start(container)
        return container


def reads_keys(session: Session, setup: ContainerSetup) -> bool:
    with suppress(GembaError), connected(setup.engine) as api:
        question = api.exec_create(_name(session), _READS_KEYS, stdout=True, stderr=False)["Id"]
        for _ in api.exec_start(question, stream=True):
            return False  # It prints nothing, unless the shell is not what it seems.
        return bool(api.exec_inspect(question)["ExitCode"] == 0)
    return False


def stop_agent(session: Session, setup: ContainerSetup) -> None:
    try:
        with connected(setup.engine) as api:
            end_all(api, session.id)
    except TransientError as fault:
        progress.report(f"{fault.message} The session's containers are removed when it is back.")


def _name(session: Session) -> str:
    return f"gemba-{session.id}"


class Printed(NamedTuple):
    status: int | None
    output: bytes
    errors: bytes
    whole: bool


def run_in_container(
    session: Session,
    box: Container,
    setup: ContainerSetup,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    seconds: float,
    keep_bytes: int,
    for_the_user: bool,
) -> Printed:
    """Run a command in a container of its own, beside the agent's or without it.

    A user's command gets the profile's secrets, and has its errors mixed into its output.
    """
    with (
        tempfile.TemporaryDirectory(prefix="command-", dir=setup.folder) as folder,
        connected(setup.engine) as api,
    ):
        launch = Path(folder)
        command = f"(exec {shlex.join(argv)}){' 2>&1' if for_the_user else ''}"
        write_launch(launch, session, command, env, box if for_the_user else None)
        root = worktree_inside(box)
        container = create_for(api, session, box, setup, launch, working_dir=root)
        late = threading.Event()
        timer = threading.Timer(seconds, _kill, (setup.engine, container, late))
        try:
            with closing(api.attach(container, stream=True, demux=True)) as stream:
                api.start(container)
                timer.start()
                printed = _collect(stream, Mask((launch / "masked").read_bytes()), keep_bytes)
            while not (ending := exit_of(setup.engine, container)):
                time.sleep(0.02)
        finally:
            timer.cancel()
            with suppress(OSError):
                remove(api, container)
    if late.is_set():
        return printed
    if ending == ENGINE_LOST:
        raise TransientError(
            "docker_restarted", f"{argv[0]} {ending.cause}.", "Start Docker, and try again."
        )
    status = 137 if ending.status is None else ending.status
    note = "" if ending.cause.startswith("exited") else f"\ngemba: the command {ending.cause}\n"
    return printed._replace(status=status, errors=printed.errors + note.encode())


def _collect(stream: Iterable[tuple[bytes | None, ...]], mask: Mask, keep_bytes: int) -> Printed:
    output, errors, whole = bytearray(), bytearray(), True
    for out, err in stream:
        output += mask.feed(out or b"")
        errors += err or b""
        whole = whole and len(output) <= keep_bytes
        del output[:-keep_bytes], errors[:-keep_bytes]
    return Printed(None, bytes(output) + mask.release(), bytes(errors), whole)


def _kill(address: str, container: str, late: threading.Event) -> None:
    late.set()
    with suppress(GembaError), connected(address) as api:
        remove(api, container)
