"""Where the service is, as files under `GEMBA_HOME/service`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import gemba_tasks
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import state_folder
from gemba_tasks.core.locks import Lock, file_lock


@dataclass(frozen=True)
class Endpoint:
    pid: int
    url: str
    """The Prefect UI."""
    api_url: str
    auth: str | None
    deployments: dict[str, str]
    """The id of each flow's deployment, by the flow's name."""
    installation: str

    def run_url(self, flow_run_id: str) -> str:
        return run_url(self.url, flow_run_id)

    def publish(self) -> None:
        write_atomically(service_file("ready.json"), json.dumps(asdict(self)).encode())


def service_file(name: str) -> Path:
    return state_folder("service") / name


def run_url(ui_url: str, flow_run_id: str) -> str:
    return f"{ui_url.rstrip('/')}/v2/runs/flow-run/{flow_run_id}"


def is_serving() -> bool:
    """The service's processes hold this lock for as long as any of them lives."""
    with file_lock(service_file(Lock.SERVICE), shared=True, wait=False) as free:
        return not free


def ready_endpoint() -> Endpoint | None:
    try:
        return (
            Endpoint(**json.loads(service_file("ready.json").read_text())) if is_serving() else None
        )
    except FileNotFoundError:
        return None


def installation() -> str:
    """Changes when the package is upgraded, reinstalled or moved."""
    package = Path(gemba_tasks.__file__)
    return f"{package.parent}@{package.stat().st_mtime_ns}"
