"""Finding a run for every live session that has lost its own, and a worker for every run."""

import logging
from uuid import UUID

import psutil
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingRetry, Cancelled, Scheduled

from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.settings import host_name
from gemba_tasks.hosts.pool import HOST_TAG
from gemba_tasks.ledger.sessions import Session, Stage, claim_lock, live_sessions_everywhere, reload
from gemba_tasks.service.endpoint import Endpoint
from gemba_tasks.service.requests import Request
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.lifecycle import set_outcome
from gemba_tasks.work.ending import end_session, finalize
from gemba_tasks.work.supervision import note_fault

log = logging.getLogger("gemba")
_MOST_STARTS = 50


def adopt_orphans(client: SyncPrefectClient, endpoint: Endpoint) -> None:
    for session in live_sessions_everywhere():
        if session.role == "reviewer":
            continue  # Its author's run sees to it.
        with locked(session.folder / Lock.SESSION_RUN, wait=False) as unattended:
            if unattended and not (session := reload(session)).ended_at:
                try:
                    _adopt(client, endpoint, session)
                except GembaError as error:
                    log.warning("could not adopt %s: %s", session.id, error)
                except Exception as error:  # One session must not stop the adoption of the rest.
                    log.warning("could not adopt %s: %r", session.id, error)
                    note_fault(session, error, transient=True)


def _adopt(client: SyncPrefectClient, endpoint: Endpoint, session: Session) -> None:
    try:
        run = client.read_flow_run(UUID(session.flow_run_id)) if session.flow_run_id else None
    except ObjectNotFound:
        run = None
    # A run that the operator has paused must not keep an agent alive that is to be stopped.
    held_up = run and run.state_name == "Suspended" and session.outcome
    if run and run.state and not run.state.is_final() and not held_up:
        return  # It is about to start, or the runner takes it up.
    if session.outcome:
        finalize(session)
    elif session.role == "planner":
        end_session(session, "it lost its run")
    elif session.stage is Stage.KEPT:
        if not _has_keep_run(client, session):
            _new_run(client, endpoint, session, "keep", session_id=session.id)
    elif run is None or run.state is None:
        _new_run(client, endpoint, session, "dispatch", bead_id=session.bead)
    elif run.state.is_cancelled():
        end_session(session, "its run was cancelled")
    elif run.run_count > _MOST_STARTS:
        finalize(set_outcome(session, "failed", f"its run keeps failing: {run.state.message}"))
    else:
        client.set_flow_run_state(run.id, AwaitingRetry(), force=True)


def _has_keep_run(client: SyncPrefectClient, session: Session) -> bool:
    """Look for a kept session's run by name, since the ledger names the one that dispatched it."""
    named = FlowRunFilter.model_validate({"name": {"like_": f"keep {session.id}"}})
    runs = client.read_flow_runs(flow_run_filter=named)
    return any(run.state and not run.state.is_final() for run in runs)


def _new_run(
    client: SyncPrefectClient, endpoint: Endpoint, session: Session, flow: str, **parameters: str
) -> None:
    with caller.acting_for(session.caller_environment()):
        key = Request.create().key
    # Under the lock that a claim takes, so the run cannot look for its session too early.
    with claim_lock(session.project, session.bead):
        run = client.create_flow_run_from_deployment(
            UUID(endpoint.deployments[flow]),
            parameters={"project": str(session.project.root), **parameters},
            idempotency_key=key,
            state=Scheduled(message="Taking over a session that had lost its run."),
        )
        lifecycle.take_over(session, str(run.id), endpoint.run_url(str(run.id)))


def reschedule_abandoned_runs(client: SyncPrefectClient) -> None:
    """Schedule again the runs whose worker was killed, which Prefect would leave Running."""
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
    """Tell whether a worker has died. After a reboot its number may be another program's."""
    try:
        return not any("prefect" in word for word in psutil.Process(int(pid)).cmdline())
    except psutil.NoSuchProcess, psutil.AccessDenied:
        return True
