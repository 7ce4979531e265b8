"""`gemba worker`: register this host in its work pool, then become Prefect's own worker."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from gemba_tasks.core.settings import host_name, load_settings
from gemba_tasks.hosts.pool import pool_name
from gemba_tasks.service.endpoint import service_file

from .environment import prefect_environment

PREFECT = [sys.executable, "-P", "-m", "prefect", "--no-prompt"]


def main() -> None:
    settings, host = load_settings(), host_name()
    pool = pool_name(settings)
    variables = prefect_environment(settings, None)
    variables |= {name: value for name, value in os.environ.items() if "PREFECT_WORKER_" in name}
    variables |= {"GEMBA_HOST__NAME": host, "GEMBA_PREFECT__WORK_POOL": pool}
    del variables["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"]
    variables.setdefault("PREFECT_WORKER_QUERY_SECONDS", "2")
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(service_file(""))  # Prefect reads settings from files in the current folder.
    _create_pool(pool)
    manifest = Path(__file__).with_name("prefect.yaml")
    deploy = [*PREFECT, "deploy", "--all", "--prefect-file", str(manifest)]
    if (done := subprocess.run(deploy, capture_output=True, text=True)).returncode:
        sys.exit(f"gemba: could not register {host}:\n{(done.stdout + done.stderr)[-2000:]}")
    own = ["--pool", pool, "--work-queue", host, "--name", host, "--install-policy", "never"]
    os.execv(sys.executable, [*PREFECT, "worker", "start", *own])


def _create_pool(name: str) -> None:
    """Create the work pool. `prefect work-pool create` would fetch a list from the internet."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=name, type="process", base_job_template=template)
        )


if __name__ == "__main__":
    main()
