"""Running one command in a container of its own, beside the agent's or without it."""

import shlex
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from gemba_tasks.backends.docker import containers
from gemba_tasks.backends.docker.endings import ENGINE_LOST, ending_of
from gemba_tasks.backends.docker.engine import connected
from gemba_tasks.backends.docker.launch_files import write_launch
from gemba_tasks.backends.docker.layout import Sandbox
from gemba_tasks.backends.docker.masking import Mask
from gemba_tasks.backends.docker.mounts import worktree_inside
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.ledger.profile import Container
from gemba_tasks.ledger.sessions import Session


class Printed(NamedTuple):
    status: int | None
    output: bytes
    errors: bytes
    whole: bool


def run_in_container(
    session: Session,
    box: Container,
    sandbox: Sandbox,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    seconds: float,
    keep_bytes: int,
    for_the_user: bool,
) -> Printed:
    """A user's command gets the profile's secrets, and has its errors mixed into its output."""
    with (
        tempfile.TemporaryDirectory(prefix="command-", dir=sandbox.folder) as folder,
        connected(sandbox.engine) as api,
    ):
        launch = Path(folder)
        command = f"(exec {shlex.join(argv)}){' 2>&1' if for_the_user else ''}"
        write_launch(launch, session, command, env, box if for_the_user else None)
        root = worktree_inside(box)
        container = containers.create_for(api, session, box, sandbox, launch, working_dir=root)
        late = threading.Event()
        timer = threading.Timer(seconds, _kill, (sandbox.engine, container, late))
        try:
            with closing(api.attach(container, stream=True, demux=True)) as stream:
                api.start(container)
                timer.start()
                printed = _collect(stream, Mask((launch / "masked").read_bytes()), keep_bytes)
            while not (ending := ending_of(sandbox.engine, container)):
                time.sleep(0.02)
        finally:
            timer.cancel()
            with suppress(OSError):
                containers.remove(api, container)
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
        containers.remove(api, container)
