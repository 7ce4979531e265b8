"""The container in which a session's agent runs."""

from collections.abc import Mapping
from contextlib import suppress

from gemba_tasks.backends.docker import containers
from gemba_tasks.backends.docker.branch_sync import sync
from gemba_tasks.backends.docker.engine import connected, ensure_image
from gemba_tasks.backends.docker.launch_files import write_launch
from gemba_tasks.backends.docker.layout import Sandbox
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.ledger.profile import Container
from gemba_tasks.ledger.sessions import Session

_READS_KEYS = ["/bin/sh", "-c", "case $(stty -a < /dev/console) in *-icanon*) ;; *) exit 1; esac"]


def start(
    session: Session, box: Container, sandbox: Sandbox, command: str, env: Mapping[str, str]
) -> str:
    """Start the container, which runs `command` once the relay is attached. Returns its id."""
    with connected(sandbox.engine) as api:
        containers.remove(api, _name(session))
        sandbox.git.forget_locks()
        sync(sandbox.git)
        ensure_image(api, box.image)
        write_launch(sandbox.agent_launch, session, command, env, box)
        details = {"name": _name(session), "working_dir": box.cwd, "tty": True, "stdin_open": True}
        container = containers.create_for(
            api, session, box, sandbox, sandbox.agent_launch, **details
        )
        api.start(container)
        return container


def reads_keys(session: Session, sandbox: Sandbox) -> bool:
    with suppress(GembaError), connected(sandbox.engine) as api:
        question = api.exec_create(_name(session), _READS_KEYS, stdout=True, stderr=False)["Id"]
        for _ in api.exec_start(question, stream=True):
            return False  # It prints nothing, unless the shell is not what it seems.
        return bool(api.exec_inspect(question)["ExitCode"] == 0)
    return False


def stop(session: Session, sandbox: Sandbox) -> None:
    try:
        with connected(sandbox.engine) as api:
            containers.end_all(api, session.id)
    except TransientError as fault:
        progress.report(f"{fault.message} The session's containers are removed when it is back.")


def _name(session: Session) -> str:
    return f"gemba-{session.id}"
