"""The program in a container session's pane: it joins the pane to the container's terminal.

Docker's own log holds back a line until it ends, so it cannot show a prompt or a TUI. With the
pane, peeking, typing and attaching are the same as for an agent on the host.
"""

import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
import time
import tty
from contextlib import closing, suppress
from pathlib import Path

from gemba_tasks.backends.backend import Exit
from gemba_tasks.backends.docker.engine import ENGINE_LOST, connected, exit_of
from gemba_tasks.backends.docker.layout import ContainerSetup, ending_file
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.masking import Mask

_RESTART_SECONDS = 120
_HOLD_SECONDS = 0.25
# Docker's default, Ctrl-P Ctrl-Q, would hold back each Ctrl-P.
_ATTACH = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": "ctrl-^,ctrl-@,ctrl-]"}


class Relay:
    def __init__(self, setup: ContainerSetup, container: str) -> None:
        self._setup = setup
        self._container = container
        self._mask = Mask((setup.agent_launch / "masked").read_bytes())
        self._terminal: socket.socket | None = None
        self._over = threading.Event()
        names = ("logs/HEAD", "index", setup.git.ref)
        self._watched = [setup.git.inside.path / name for name in names]
        self._seen = _times(self._watched)

    def run(self) -> Exit:
        tty.setraw(0)
        signal.signal(signal.SIGWINCH, lambda *_: self._resize())
        signal.signal(signal.SIGHUP, lambda *_: self._hang_up())
        threading.Thread(target=self._forward_keys, daemon=True).start()
        # No daemon, since a sync that is cut short could leave one of git's locks behind.
        threading.Thread(target=self._carry_commits).start()
        try:
            while True:
                with suppress(GembaError, OSError):
                    self._forward_output()
                if ending := self._ending():
                    return ending
                time.sleep(0.02)
        finally:
            self._over.set()

    def _forward_output(self) -> None:
        with connected(self._setup.engine) as api:
            if not api.inspect_container(self._container)["State"]["Running"]:
                return
            # The SDK wraps the socket in a file that can only read. To close that and not its
            # response would print a traceback into the pane, once the response is collected.
            stream = api.attach_socket(self._container, _ATTACH)
            with closing(stream._response):
                terminal: socket.socket = stream._sock
                terminal.settimeout(None)
                self._resize()
                if not self._terminal:
                    terminal.sendall(b"\n")  # The launch script waits for this line.
                self._terminal = terminal
                (self._setup.agent_launch / "attached").touch()
                while True:
                    if self._mask.held and not select.select([terminal], [], [], _HOLD_SECONDS)[0]:
                        _show(self._mask.release())
                    if not (chunk := terminal.recv(65536)):
                        break
                    _show(self._mask.feed(chunk))
                _show(self._mask.release())

    def _forward_keys(self) -> None:
        with suppress(OSError):
            while keys := os.read(0, 65536):
                with suppress(OSError):
                    if self._terminal:
                        self._terminal.sendall(keys)

    def _carry_commits(self) -> None:
        """Keep the branch current, whether or not the service is up."""
        over = False
        while not over:
            over = self._over.wait(1)
            if (now := _times(self._watched)) != self._seen and _synced(self._setup):
                self._seen = now

    def _ending(self) -> Exit | None:
        """Why the container ended; None if it runs. It may outlive a restart of the engine."""
        deadline = time.monotonic() + (_RESTART_SECONDS if self._setup.survives_restart else 0)
        while (ending := exit_of(self._setup.engine, self._container)) == ENGINE_LOST:
            if time.monotonic() > deadline:
                break
            time.sleep(1)
        return ending

    def _resize(self) -> None:
        with suppress(GembaError, OSError), connected(self._setup.engine) as api:
            columns, rows = os.get_terminal_size(0)
            api.resize(self._container, height=rows, width=columns)

    def _hang_up(self) -> None:
        """Kill the container, since nobody can see or steer its agent any more."""
        with suppress(GembaError), connected(self._setup.engine) as api:
            api.kill(self._container)


def _show(data: bytes) -> None:
    with suppress(OSError):  # The pane may be gone.
        while data:
            data = data[os.write(1, data) :]


def _times(paths: list[Path]) -> list[int]:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append(path.lstat().st_ctime_ns)
    return found


def _synced(setup: ContainerSetup) -> bool:
    """Sync, and say False if it is worth trying again. Gemba's own next sync reports the rest."""
    from gemba_tasks.backends.docker.git_sync import sync_git

    try:
        sync_git(setup.git)
    except (GembaError, OSError) as error:
        return not isinstance(error, TransientError)
    return True


def main(folder: str, container: str) -> None:
    setup = ContainerSetup.load(Path(folder))
    assert setup
    ending = Relay(setup, container).run()
    write_atomically(ending_file(setup.folder), json.dumps(ending).encode())
    shutil.rmtree(setup.agent_launch, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
