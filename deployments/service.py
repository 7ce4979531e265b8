"""The service: keeps a Prefect server and the executor running. It never imports Prefect."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import IO

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.settings import load_settings
from gemba_tasks.service.endpoint import installation, ready_endpoint, service_file
from gemba_tasks.service.lifecycle import SERVE

from .environment import prefect_environment

_MAX_LOG_BYTES = 5 * 1024 * 1024
_STOP_SECONDS = 10
_COMPARE_SECONDS = 5
# A child that has run this long was not crashing, and no restart waits longer.
_STEADY_SECONDS = 60


class Child:
    """The server or the executor. It exits when its input closes, so none outlives the service."""

    def __init__(
        self, name: str, descriptors: list[int], lock: IO[str], variables: dict[str, str]
    ) -> None:
        self._name = name
        self._spawn = partial(
            subprocess.Popen,
            [sys.executable, "-P", "-m", f"{__package__}.{name}", *map(str, descriptors)],
            cwd=service_file(""),
            env=variables,
            stdin=subprocess.PIPE,
            pass_fds=[lock.fileno(), *descriptors],
            process_group=0,
        )
        self._process, self._started_at = self._spawn(), time.monotonic()
        self._delay = 0.0
        self._restart_at: float | None = None

    def keep_running(self, was_ready: bool) -> None:
        """Restart it if it has exited. One that fails before it was ever ready ends the service."""
        if (status := self._process.poll()) is None:
            return
        now = time.monotonic()
        if self._restart_at is None:
            _log(f"the {self._name} exited with status {status}")
            if not was_ready and status >= 0:
                sys.exit(1)
            self._delay = restart_delay(self._delay, status, now - self._started_at)
            self._restart_at = now + self._delay
        if now >= self._restart_at:
            self._process, self._started_at, self._restart_at = self._spawn(), now, None

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def restart_delay(last_delay: float, status: int, seconds_run: float) -> float:
    """How long to wait before a restart. It doubles while a child keeps crashing by itself."""
    if seconds_run > _STEADY_SECONDS or status in (-signal.SIGKILL, -signal.SIGTERM):
        return 0
    return min(max(2 * last_delay, 0.5), _STEADY_SECONDS)


def main() -> None:
    lock = _take_lock()
    service_file("ready.json").unlink(missing_ok=True)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    settings, began_as = load_settings(), _identity()
    # Held here, so that while the server restarts its callers wait instead of being refused.
    listener = None if settings.prefect.api_url else _listen()
    variables = prefect_environment(settings, listener.getsockname()[1] if listener else None)
    children = [Child("server", [listener.fileno()], lock, variables)] if listener else []
    children.append(Child("executor", [], lock, variables))
    was_ready = outdated = False
    compared_at = time.monotonic()
    try:
        while not outdated and not stopping.wait(0.5):
            if not was_ready and (endpoint := ready_endpoint()):
                was_ready = True
                _log(f"ready at {endpoint.url}")
            for child in children:
                child.keep_running(was_ready)
            _trim_log()
            if time.monotonic() - compared_at > _COMPARE_SECONDS:
                compared_at, outdated = time.monotonic(), _identity() not in (began_as, None)
    finally:
        service_file("ready.json").unlink(missing_ok=True)
        for child in reversed(children):
            child.stop()
    if outdated and not stopping.is_set():
        _log("Gemba or its settings have changed; restarting")
        os.execv(SERVE[0], SERVE)


def _take_lock() -> IO[str]:
    """Take the service's lock, or exit if another service keeps it.

    Readers hold it for an instant, and the children of a killed service for a second or so.
    """
    lock = service_file(Lock.SERVICE).open("a")
    deadline = time.monotonic() + 5
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.truncate(0)
            print(os.getpid(), file=lock, flush=True)
            return lock
        if time.monotonic() > deadline:
            _log("already running")
            sys.exit(0)
        time.sleep(0.02)


def _listen() -> socket.socket:
    """Listen on the same port as last time if it is free, so that links to runs stay good."""
    record = service_file("port")
    try:
        listener = socket.create_server(("127.0.0.1", int(record.read_text())), backlog=1024)
    except OSError, ValueError:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    record.write_text(str(listener.getsockname()[1]))
    return listener


def _identity() -> object:
    """The code and settings that only a restart can change. None while they are half-written."""
    with suppress(GembaError, OSError):
        settings = load_settings()
        return installation(), settings.prefect, settings.host.name, settings.checkpoints.nightly
    return None


def _trim_log() -> None:
    log = service_file("service.log")
    with suppress(OSError):
        if log.stat().st_size > _MAX_LOG_BYTES:
            log.with_suffix(".old.log").write_bytes(log.read_bytes()[-_MAX_LOG_BYTES:])
            os.truncate(log, 0)


def _log(message: str) -> None:
    with suppress(OSError):
        print(f"{time.strftime('%F %T')} gemba service: {message}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
