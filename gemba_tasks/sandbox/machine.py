"""Which sandbox this machine offers, found by trying it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import one_line
from gemba_tasks.sandbox import bubblewrap, seatbelt
from gemba_tasks.sandbox.policy import Policy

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
_worked: set[tuple[str, ...]] = set()


def sandbox_program() -> str:
    """Return the sandbox that confines a whole command here. Raise `Refused` if there is none."""
    if sys.platform == "darwin":
        _try_seatbelt()
        return seatbelt.PROGRAM
    if not (program := caller.which("bwrap")):
        raise Refused("no_sandbox", "bubblewrap is not installed.", _INSTALL)
    _try("bubblewrap cannot start", program, *bubblewrap.ISOLATED, "--unshare-net")
    return program


def require_own_sandbox(provider: str, program: str) -> None:
    """Raise `Refused` if the sandbox of Claude Code or Codex cannot start inside Gemba's guard."""
    if program == seatbelt.PROGRAM:
        return
    if provider == "claude" and not caller.which("socat"):
        raise Refused("no_sandbox", "Claude Code's sandbox needs socat.", _INSTALL)
    inner = (program, *bubblewrap.ISOLATED, "--unshare-user", "--unshare-net")
    _try("bubblewrap cannot start inside itself", program, *bubblewrap.UNCHANGED, *inner)


def _try(failure: str, *command: str) -> None:
    if command not in _worked:
        if cause := _failure_of(*command, "/bin/sh", "-c", ":"):
            raise Refused("no_sandbox", f"{failure}: {cause}", _ALLOW)
        _worked.add(command)


def _try_seatbelt() -> None:
    """Load a real profile, and see that it allows one write and stops another."""
    if (seatbelt.PROGRAM,) in _worked:
        return
    with tempfile.TemporaryDirectory() as name:
        inside = Path(name).resolve() / "inside"
        inside.mkdir()
        places = (inside, inside, inside, (inside,), (), ())
        profile = seatbelt.profile(Policy(seatbelt.PROGRAM, *places, None, (), frozenset()))
        script = ("/bin/sh", "-c", 'touch "$0/a" && ! touch "$0/../b"', str(inside))
        if cause := _failure_of(seatbelt.PROGRAM, "-p", profile, *script):
            fix = "Start Gemba from a terminal that is not itself in a sandbox."
            raise Refused("no_sandbox", f"Seatbelt does not work: {cause}", fix)
    _worked.add((seatbelt.PROGRAM,))


def _failure_of(*command: str) -> str | None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, cwd="/"
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return one_line(str(error), 200)
    said = one_line(done.stderr.decode(errors="replace"), 200)
    return (said or f"it exited with status {done.returncode}") if done.returncode else None
