"""Which sandbox this machine offers, found by trying it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import one_line
from gemba_tasks.sandbox import bubblewrap
from gemba_tasks.sandbox.commands import confined_offline
from gemba_tasks.sandbox.policy import SEATBELT, Policy

_INSTALL = (
    "Debian or Ubuntu:  sudo apt-get install bubblewrap socat\n"
    "Fedora:            sudo dnf install bubblewrap socat"
)
_ALLOW = (
    "Ubuntu 24.04 and later need an AppArmor profile for it, and a container needs to allow user"
    " namespaces. The steps are in docs/sandbox.md."
)
_SECONDS = 20
# Failures are tried again, so that a fix holds without restarting the service.
_worked: set[tuple[str, str]] = set()


def sandbox_program() -> str:
    """Return the sandbox that confines a whole command here. Raise `Refused` if there is none."""
    program = SEATBELT if sys.platform == "darwin" else caller.which("bwrap")
    if not program:
        raise Refused("no_sandbox", "bubblewrap is not installed.", _INSTALL)
    if (program, "alone") not in _worked:
        if cause := _failure_of_trial(program):
            raise Refused("no_sandbox", f"{program} does not work: {cause}", _fix_for(program))
        _worked.add((program, "alone"))
    return program


def require_own_sandbox(provider: str, program: str) -> None:
    """Raise `Refused` if the sandbox of Claude Code or Codex cannot start inside Gemba's guard."""
    if program == SEATBELT:
        return
    if provider == "claude" and not caller.which("socat"):
        raise Refused("no_sandbox", "Claude Code's sandbox needs socat.", _INSTALL)
    if (program, "nested") not in _worked:
        inner = (program, *bubblewrap.ISOLATED, "--unshare-user", "--unshare-net", "/bin/sh", "-c")
        if cause := _failure_of([program, *bubblewrap.UNCHANGED, *inner, ":"]):
            raise Refused("no_sandbox", f"{program} cannot start inside itself: {cause}", _ALLOW)
        _worked.add((program, "nested"))


def _fix_for(program: str) -> str:
    return "Start Gemba outside any other sandbox." if program == SEATBELT else _ALLOW


def _failure_of_trial(program: str) -> str | None:
    """Confine a real command, and see that one write is allowed and another is stopped."""
    with tempfile.TemporaryDirectory() as name:
        inside = (outside := Path(name).resolve()) / "inside"
        inside.mkdir()
        policy = Policy(
            *(program, inside, inside, inside),
            write=(inside,),
            read=(outside,),
            hidden=(),
            repository=None,
            domains=(),
            withheld=frozenset(),
        )
        script = ["/bin/sh", "-c", 'true > "$0/a" && ! true > "$0/../b"', str(inside)]
        return _failure_of(confined_offline(policy, script, {}).argv)


def _failure_of(command: list[str]) -> str | None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, cwd="/"
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return one_line(str(error), 200)
    said = one_line(done.stderr.decode(errors="replace"), 200)
    return (said or f"it exited with status {done.returncode}") if done.returncode else None
