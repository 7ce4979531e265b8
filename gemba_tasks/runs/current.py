"""The flow run that this code is part of."""

from collections.abc import Callable
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.settings import get_current_settings

from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import one_line
from gemba_tasks.runs.prefect_internals import flow_context
from gemba_tasks.service.endpoint import run_url

DELETED = "Deleted"
# By run id: what the executor calls when the server says that a run is Running again.
on_resume: dict[str, Callable[[], None]] = {}


def flow_run() -> FlowRun:
    return flow_context()[0]


def run_id() -> str:
    return str(flow_run().id)


def is_first_try() -> bool:
    return flow_run().run_count <= 1


def asked_at() -> float:
    """When the run was requested or, if it has been, retried. To resume it asks for nothing new."""
    states = client().read_flow_run_states(flow_run().id)
    asked = [each for each in states if each.is_scheduled() and each.name != "Resuming"]
    return max((each.timestamp.timestamp() for each in asked), default=0)


def url() -> str:
    return run_url(get_current_settings().ui_url or "", run_id())


def client() -> SyncPrefectClient:
    return flow_context()[1]


def poster(chosen: SyncPrefectClient | None = None) -> Callable[[str, object], Any]:
    """A function that posts to the REST API, for code that the CLI shares."""
    request: Any = (chosen or client()).request
    return lambda path, body: request("POST", path, json=body).json()


def add_title(title: str) -> None:
    """Put a bead's title, or the like, after the run's name, in place of any other."""
    run = flow_run()
    name = f"{run.name.partition(': ')[0]}: {one_line(masked(title), 60)}"
    if name != run.name:
        run.name = name
        client().update_flow_run(run.id, name=name)


def tag(**tags: Any) -> None:
    """Add `name:value` tags to the run, for filtering in the UI. Empty values are left out."""
    run = flow_run()
    named = [f"{name}:{one_line(str(value), 60)}" for name, value in tags.items() if value]
    if not {*run.tags}.issuperset(named):
        run.tags = sorted({*run.tags, *named})
        client().update_flow_run(run.id, tags=run.tags)


def why_stopped(state: State[Any]) -> str:
    """Word the state that a cancellation hook is given, as the reason why a session ends."""
    return f"its run was {'deleted' if state.name == DELETED else 'cancelled'}"
