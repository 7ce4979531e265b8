"""Starting the service on demand, and stopping it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from gemba_tasks.core import progress
from gemba_tasks.core.caller import PROCESS_MARK
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.home import home
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.service.endpoint import (
    Endpoint,
    installation,
    is_outdated,
    is_serving,
    ready_endpoint,
    service_file,
)

SERVE = [sys.executable, "-P", "-m", "gemba_deployments.service"]
_START_SECONDS = 240
_STOP_SECONDS = 30
# An agent may be the one to start the service, which must not pass for part of its session.
_OF_A_SESSION = (PROCESS_MARK, "GEMBA_SESSION_ID", "GEMBA_BEAD_ID", "GEMBA_SPOOL", "TMUX")


def service_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _OF_A_SESSION}
    return kept | {"GEMBA_HOME": str(home())}


def ensure_service() -> Endpoint:
    if (endpoint := ready_endpoint()) and _suits(endpoint):
        return endpoint
    with locked(service_file(Lock.SERVICE_START)):
        if (endpoint := ready_endpoint()) and not _suits(endpoint):
            progress.report("Gemba or its server has changed; restarting the service.")
            stop_service()
        return ready_endpoint() or _start()


def replace_outdated_service() -> None:
    """Restart a service that runs another version of Gemba. Its runs carry on in the new one."""
    if (endpoint := ready_endpoint()) and is_outdated(endpoint.installation, installation()):
        ensure_service()


def stop_service() -> int | None:
    """Stop the service, and return its pid. None if it was not running."""
    if not is_serving():
        return None
    # A service that is starting writes its pid a moment after it takes the lock.
    written = wait_until(lambda: service_file(Lock.SERVICE).read_text().strip(), _STOP_SECONDS)
    if written and is_serving():
        with suppress(ProcessLookupError):
            os.kill(int(written), signal.SIGTERM)
    if not wait_until(lambda: not is_serving(), _STOP_SECONDS):
        raise _failure(f"did not stop in {_STOP_SECONDS} s")
    return int(written) if written else None


def _suits(endpoint: Endpoint) -> bool:
    wanted = os.environ.get("GEMBA_PREFECT__API_URL", "").rstrip("/") or endpoint.api_url
    return endpoint.api_url == wanted and not is_outdated(endpoint.installation, installation())


def _start() -> Endpoint:
    from gemba_tasks.core.settings import load_settings

    load_settings()  # Wrong settings are better told here than in the log.
    progress.report("Starting the Gemba service (a Prefect server); this takes a few seconds...")
    started = told = time.monotonic()
    process = None
    while not (endpoint := ready_endpoint()):
        if process is None and not is_serving():
            with service_file("service.log").open("ab") as log:
                process = subprocess.Popen(
                    SERVE,
                    cwd="/",
                    env=service_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        if process and process.poll() is not None and not is_serving():
            raise _failure("could not start")
        if time.monotonic() - started > _START_SECONDS:
            raise _failure(f"was not ready in {_START_SECONDS} s")
        if time.monotonic() - told > 5:
            told = time.monotonic()
            progress.report(f"Still starting ({told - started:.0f} s)...")
        time.sleep(0.05)
    return endpoint


def _failure(what: str) -> GembaError:
    log = service_file("service.log")
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return GembaError(
        "service", "\n  ".join([f"the service {what}.", *lines[-4:]]), f"Read:  {log}"
    )
