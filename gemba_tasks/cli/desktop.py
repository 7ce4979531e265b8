"""Handing a session to the operator's terminal, editor or desktop."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions.capabilities import require

_SNAP_PROGRAMS = Path("/snap/bin")
# The command arrives as an argument, so it is never read as AppleScript.
_NEW_WINDOW = {
    "iterm": 'tell application "iTerm" to create window with default profile'
    " command (item 1 of argv)",
    "terminal": 'tell application "Terminal" to do script (item 1 of argv)',
}


def attach_command(session: Session) -> list[str]:
    require(session, "attach")
    return session.attach_command


def attach_here(session: Session) -> int:
    """Attach in this terminal until the operator detaches. It works inside their own tmux too."""
    if not sys.stdin.isatty():
        raise Refused(
            "no_terminal",
            "attaching needs a terminal.",
            f"Read its output:  gemba peek {session.id}",
        )
    variables = {name: value for name, value in os.environ.items() if name != "TMUX"}
    return min(subprocess.run(attach_command(session), env=variables).returncode, 1)


def attach_in_window(session: Session, program: str) -> None:
    if not (osascript := caller.which("osascript")):
        raise Refused(
            "not_macos", f"--in {program} needs macOS.", f"Attach here:  gemba attach {session.id}"
        )
    script = ["-e", "on run argv", "-e", _NEW_WINDOW[program], "-e", "end run"]
    command = [osascript, *script, shlex.join(attach_command(session))]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise GembaError(
            "window_failed",
            f"could not open a window: {result.stderr.strip()}",
            "Allow it under System Settings, Privacy & Security, Automation.",
        )


def open_worktree(session: Session) -> bool:
    """Open it in `$VISUAL`, the file manager or `$EDITOR`. False if there is none of them."""
    if not session.worktree.is_dir():
        raise Refused(
            "no_worktree",
            f"{session.worktree} is gone.",
            f"Its commits are on {session.branch}, and its files in:  gemba checkpoint list",
        )
    if editor := os.environ.get("VISUAL") or (None if opener() else os.environ.get("EDITOR")):
        return subprocess.run([*shlex.split(editor), session.worktree]).returncode == 0
    return open_on_desktop(session.worktree)


def opener() -> str | None:
    if sys.platform == "darwin":
        return caller.which("open")
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return caller.which("xdg-open") if has_screen else None


def browser_is_snap() -> bool:
    """Say whether the default browser is a snap, as Firefox and Chromium are on Ubuntu."""
    if chosen := os.environ.get("BROWSER"):
        return (_SNAP_PROGRAMS / Path(chosen.partition(" ")[0]).name).exists()
    if not (_SNAP_PROGRAMS.is_dir() and (program := caller.which("xdg-settings"))):
        return False
    asked = subprocess.run([program, "get", "default-web-browser"], capture_output=True, text=True)
    snap, is_one, _ = asked.stdout.partition("_")  # Its entry is named SNAP_APP.desktop.
    return bool(is_one) and (_SNAP_PROGRAMS / snap).exists()


def open_on_desktop(path: Path) -> bool:
    if program := opener():
        quiet = subprocess.DEVNULL
        subprocess.Popen(
            [program, path], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
        )
    return bool(program)
