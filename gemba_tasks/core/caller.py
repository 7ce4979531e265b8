"""The environment of whoever asked for the current work.

One service runs flows for many commands, so `os.environ` is the wrong place to look for
`PATH`, `TZ`, tokens or `GEMBA_*` settings. A run adopts its caller's variables here.
"""

import getpass
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# Marks every process of a session, so that ending it finds those that left its process tree.
PROCESS_MARK = "GEMBA_PROCESS_MARK"
_PASSWORDS = {
    "GEMBA_PREFECT__AUTH",
    "PREFECT_API_AUTH_STRING",
    "PREFECT_API_KEY",
    "PREFECT_SERVER_API_AUTH_STRING",
    "PREFECT_SERVER_DATABASE_CONNECTION_URL",
}
# Set by git for its hooks and aliases; they would aim every git command at one repository.
_GIT_LOCATIONS = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
}

_adopted: ContextVar[Mapping[str, str]] = ContextVar("caller", default=os.environ)


def environment() -> dict[str, str]:
    """The caller's variables, fit to hand to any program."""
    withheld = _PASSWORDS | _GIT_LOCATIONS | {PROCESS_MARK}
    return {name: value for name, value in _adopted.get().items() if name not in withheld}


@contextmanager
def acting_for(variables: Mapping[str, str]) -> Iterator[None]:
    token = _adopted.set(variables)
    try:
        yield
    finally:
        _adopted.reset(token)


def which(program: str) -> str | None:
    return shutil.which(program, path=_adopted.get().get("PATH"))


def name() -> str:
    """Who to name in the audit trail: an agent's session, or the user."""
    variables = _adopted.get()
    if session := variables.get("GEMBA_SESSION_ID"):
        return f"session {session}"
    return variables.get("USER") or getpass.getuser()
