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
from typing import IO

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.settings import load_settings
from gemba_tasks.service.endpoint import installation, ready_endpoint, service_file
from gemba_tasks.service.lifecycle import SERVE

from .environment import prefect_environment

_MAX_LOG_BYTES = 5 * 1024 * 1024
_STOP_SECONDS = 10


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
    arguments = {"server": [listener.fileno()]} if listener else {}
    arguments["executor"] = []
    children = {name: _spawn(name, fds, lock, variables) for name, fds in arguments.items()}
    was_ready = outdated = False
    try:
        while not outdated and not stopping.wait(0.5):
            if not was_ready and (endpoint := ready_endpoint()):
                was_ready = True
                _log(f"ready at {endpoint.url}")
            for name, child in children.items():
                if child.poll() is None:
                    continue
                _log(f"the {name} exited with status {child.returncode}")
                if not was_ready and child.returncode >= 0:
                    sys.exit(1)
                children[name] = _spawn(name, arguments[name], lock, variables)
            _trim_log()
            outdated = int(time.monotonic() * 2) % 10 == 0 and _identity() not in (began_as, None)
    finally:
        service_file("ready.json").unlink(missing_ok=True)
        for child in reversed(children.values()):
            _stop(child)
    if outdated and not stopping.is_set():
        _log("Gemba or its settings have changed; restarting")
        os.execv(SERVE[0], SERVE)


def _take_lock() -> IO[str]:
    """Readers hold it for an instant, and the children of a killed service for a second or so."""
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
    """On the same port as last time if it is free, so that links to runs stay good."""
    record = service_file("port")
    try:
        listener = socket.create_server(("127.0.0.1", int(record.read_text())), backlog=1024)
    except (OSError, ValueError):
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    record.write_text(str(listener.getsockname()[1]))
    return listener


def _spawn(
    name: str, descriptors: list[int], lock: IO[str], variables: dict[str, str]
) -> "subprocess.Popen[bytes]":
    """A child exits when its standard input closes, so none outlives a killed service."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.{name}", *map(str, descriptors)],
        cwd=service_file(""),
        env=variables,
        stdin=subprocess.PIPE,
        pass_fds=[lock.fileno(), *descriptors],
        process_group=0,
    )


def _stop(child: "subprocess.Popen[bytes]") -> None:
    child.terminate()
    try:
        child.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def _identity() -> object:
    """What a running service cannot change. None while it is half-written."""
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
