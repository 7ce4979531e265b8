"""Where the service is, as files under `GEMBA_HOME/service`."""

import glob
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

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
    """Whether any of the service's processes lives. Each of them holds this lock."""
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
    """Name this copy of Gemba as `FOLDER@TIME`. An upgrade or a `git pull` changes the time."""
    specs = filter(None, map(find_spec, ("gemba_tasks", "gemba_flows", "gemba_deployments")))
    folders = [Path(str(spec.origin)).parent for spec in specs]
    changed = 0
    for folder in folders:
        for source in glob.iglob("**/*.py", root_dir=folder, recursive=True):
            with suppress(FileNotFoundError):  # An upgrade is under way.
                changed = max(changed, os.stat(f"{folder}/{source}").st_mtime_ns)
    return f"{folders[0]}@{changed}"


def is_outdated(running: str, own: str) -> bool:
    """Whether a service on the `running` installation must give way to `own`.

    Of two that both exist the later wins, or each would restart the other's service.
    """
    folder, _, changed = running.rpartition("@")
    own_folder, _, own_changed = own.rpartition("@")
    if folder == own_folder:
        return changed != own_changed
    return int(changed) < int(own_changed) or not os.path.isdir(folder)
