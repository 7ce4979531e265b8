"""A container's command, variables and secrets, as files, which `docker inspect` does not show."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from gemba_tasks.backends.docker.layout import container_home
from gemba_tasks.backends.environment import OWN_PROGRAM_FOLDERS
from gemba_tasks.backends.script import exports
from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text, write_atomically
from gemba_tasks.core.masking import secret_values
from gemba_tasks.ledger.profile import Container
from gemba_tasks.ledger.sessions import Session

SCRIPT = "/run/gemba/launch.sh"

# The first line of input says that Gemba is attached, so that no output is missed.
_SCRIPT = """\
read -r _
trap : INT QUIT TERM HUP
{exports}
export PATH={helpers}:"{own}$PATH" LANG="${{LANG:-C.UTF-8}}"
{command}
"""


def find_secrets(box: Container) -> dict[str, str]:
    found = {name: _secret(name) for name in box.secrets}
    for name, value in found.items():
        if not value:
            raise Refused(
                "secret_missing",
                f'the container needs the secret "{name}", which is not set.',
                f"Set the variable {_variable_of(name)}, or save the secret in {_file_of(name)}",
            )
    return found


def values_to_mask(session: Session, box: Container) -> bytes:
    """The secrets, and the passed variables that are named like one: a line or more for each."""
    dispatcher = session.caller_environment()
    with caller.acting_for(dispatcher):
        secrets = [_secret(name) for name in box.secrets]
    keys = secret_values({name: dispatcher.get(name, "") for name in box.pass_env})
    return os.fsencode("\n".join([*secrets, *keys]))


def write_launch(
    folder: Path, session: Session, command: str, env: Mapping[str, str], box: Container | None
) -> None:
    """Write what a container runs. With a `box`, its variables and secrets go in too."""
    dispatcher = session.caller_environment()
    with caller.acting_for(dispatcher):
        secrets = find_secrets(box) if box and box.secrets else {}
    passed = {
        name: dispatcher[name] for name in (box.pass_env if box else ()) if name in dispatcher
    }
    variables = {"HOME": str(container_home(session)), "TERM": "xterm-256color", **passed, **env}
    own = "".join(f"$PWD/{each}:" for each in OWN_PROGRAM_FOLDERS) if box else ""
    script = _SCRIPT.format(
        own=own,
        exports=exports(variables),
        helpers=shlex.quote(str(session.kit / "bin")),
        command=command,
    )
    (folder / "secrets").mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(folder / "launch.sh", os.fsencode(script))
    for name, value in secrets.items():
        write_atomically(folder / "secrets" / name, os.fsencode(value), mode=0o400)
    write_atomically(folder / "masked", values_to_mask(session, box) if box else b"")


def _secret(name: str) -> str:
    """A secret's value, from the caller's variable of that name or else from the user's file."""
    variables = caller.environment()
    given = variables.get(name) or variables.get(_variable_of(name))
    return given or read_text(_file_of(name)).rstrip("\n")


def _variable_of(secret: str) -> str:
    return re.sub(r"\W", "_", secret).upper()


def _file_of(secret: str) -> Path:
    from gemba_tasks.core.settings import user_config_path

    return user_config_path().with_name("secrets") / secret
