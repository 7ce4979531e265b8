import os
import shlex

from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import Refused
from gemba_tasks.service.endpoint import is_serving
from gemba_tasks.service.lifecycle import SERVE, ensure_service, service_environment, stop_service


def serve(*, detach: bool = False, install: bool = False) -> None:
    """Run the Prefect server and the executor. Commands start it by themselves when they need it.

    Args:
        detach: Run it in the background, and return once it is ready.
        install: Have systemd or launchd start it at each login, for the nightly checkpoint.
    """
    if install:
        _install()
    elif detach or context.options.json:
        endpoint = ensure_service()
        output.show(
            {"pid": endpoint.pid}, f"The service is running (pid {endpoint.pid}) at {endpoint.url}"
        )
    elif is_serving():
        raise Refused(
            "already_serving", "the service is already running.", "Stop it first:  gemba stop"
        )
    else:
        from gemba_tasks.core.settings import load_settings

        load_settings()
        output.note("Starting the Gemba service. Ctrl-C stops it; agents keep working.")
        os.execve(SERVE[0], SERVE, service_environment())


def stop() -> None:
    pid = stop_service()
    stopped = "Stopped. Agents keep working, and are adopted when the service is back."
    output.show(
        {"stopped": pid is not None, "pid": pid}, stopped if pid else "The service is not running."
    )


def _install() -> None:
    from gemba_tasks.service.install import install_service

    unit = install_service()
    enable = unit["enable"]
    assert isinstance(enable, list)
    then = (
        "It starts at your next login." if unit["enabled"] else f"Enable it:  {shlex.join(enable)}"
    )
    output.show(unit, f"Wrote {unit['path']}\n{then}")
