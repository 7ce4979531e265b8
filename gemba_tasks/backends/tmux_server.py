"""Gemba's own tmux server: one for each `GEMBA_HOME`, with its own configuration."""

import hashlib
import os
import tempfile
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused, TransientError
from gemba_tasks.core.home import state_folder
from gemba_tasks.core.locks import Lock, locked

# macOS allows 104 bytes for the path of a socket.
_MAX_SOCKET_PATH = 100


def tmux_binary() -> str:
    if found := caller.which("tmux"):
        return found
    raise Refused(
        "tmux_missing",
        "tmux is not on PATH, and agents run in it.",
        "Debian or Ubuntu:  sudo apt-get install tmux\nmacOS:             brew install tmux",
    )


def socket_path() -> Path:
    path = state_folder() / "tmux.sock"
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        return path
    # A short, private folder whose name is kept under GEMBA_HOME, so every caller finds it.
    link = state_folder() / "tmux"
    if not link.is_dir():
        with locked(link.with_name(Lock.TMUX_SOCKET.of(link.stem))):
            if not link.is_dir():
                name = hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
                link.unlink(missing_ok=True)
                link.symlink_to(tempfile.mkdtemp(prefix=f"gemba-{name}-", dir="/tmp"))
    return link.readlink() / "tmux.sock"


def tmux(*args: str, check: bool = True) -> list[str]:
    """Run tmux commands, with `;` between them, and return the lines they print."""
    import libtmux

    server = libtmux.Server(
        socket_path=socket_path(),
        config_file=str(Path(__file__).with_name("tmux.conf")),
        tmux_bin=tmux_binary(),
    )
    result = server.cmd("-u", *args)
    if result.returncode and check:
        raise TransientError(
            "tmux_failed", f"tmux {args[0]} failed: {' '.join(result.stderr)}", "Run:  gemba doctor"
        )
    return [] if result.returncode else result.stdout
