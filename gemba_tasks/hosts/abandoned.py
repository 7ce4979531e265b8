"""Runs whose worker was killed. Prefect would leave them Running for ever."""

import psutil
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import AwaitingRetry, Cancelled

from gemba_tasks.hosts.pool import HOST_TAG
from gemba_tasks.settings import host_name


def reschedule_abandoned_runs(client: SyncPrefectClient) -> None:
    """This host's next worker takes each up, and finds its agent in the ledger."""
    begun = {"type": {"any_": ["RUNNING", "PAUSED", "CANCELLING"]}}
    ours = FlowRunFilter.model_validate(
        {"tags": {"all_": [HOST_TAG + host_name()]}, "state": begun}
    )
    for run in client.read_flow_runs(flow_run_filter=ours):
        if run.infrastructure_pid and _is_gone(run.infrastructure_pid):
            # Read again, since its process may have ended in the ordinary way just now.
            now = client.read_flow_run(run.id)
            if now.state and now.state_id == run.state_id:
                state = Cancelled if now.state.is_cancelling() else AwaitingRetry
                client.set_flow_run_state(run.id, state(message="Its worker died."), force=True)


def _is_gone(pid: str) -> bool:
    """After a reboot the number may be another program's."""
    try:
        return not any("prefect" in word for word in psutil.Process(int(pid)).cmdline())
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return True
