"""Finding a run for every live session that has lost its own."""

import logging
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingRetry, Scheduled

from gemba_tasks import caller
from gemba_tasks.errors import GembaError
from gemba_tasks.locks import locked
from gemba_tasks.service.endpoint import Endpoint
from gemba_tasks.service.requests import Request
from gemba_tasks.sessions import store
from gemba_tasks.sessions.ending import conclude, end_session, wind_down
from gemba_tasks.sessions.model import Session

log = logging.getLogger("gemba")
_MOST_STARTS = 50


def adopt_orphans(client: SyncPrefectClient, endpoint: Endpoint) -> None:
    for session in store.sessions_everywhere("ended_at IS NULL"):
        with locked(session.folder / "run.lock", wait=False) as unattended:
            if unattended and not (session := store.reload(session)).ended_at:
                try:
                    _adopt(client, endpoint, session)
                except GembaError as error:
                    log.warning("could not adopt %s: %s", session.id, error)


def _adopt(client: SyncPrefectClient, endpoint: Endpoint, session: Session) -> None:
    try:
        run = client.read_flow_run(UUID(session.flow_run_id))
    except ObjectNotFound:
        run = None
    if run and run.state and not run.state.is_final():
        return  # It is about to start, or the runner takes it up.
    if session.outcome:
        wind_down(session)
    elif session.finished and (session.folder / "settled").exists():
        if not _is_followed(client, session):
            _new_run(client, endpoint, session, "follow", session_id=session.id)
    elif run is None or run.state is None:
        _new_run(client, endpoint, session, "dispatch", bead_id=session.bead)
    elif run.state.is_cancelled():
        end_session(session, "its run was cancelled")
    elif run.run_count > _MOST_STARTS:
        wind_down(conclude(session, "failed", f"its run keeps failing: {run.state.message}"))
    else:
        client.set_flow_run_state(run.id, AwaitingRetry(), force=True)


def _is_followed(client: SyncPrefectClient, session: Session) -> bool:
    """A kept session still names the run that dispatched it, which is over."""
    named = FlowRunFilter.model_validate({"name": {"like_": f"follow {session.id}"}})
    runs = client.read_flow_runs(flow_run_filter=named)
    return any(run.state and not run.state.is_final() for run in runs)


def _new_run(
    client: SyncPrefectClient, endpoint: Endpoint, session: Session, flow: str, **parameters: str
) -> None:
    with caller.acting_for(session.caller_environment()):
        key = Request.create().key
    # Under the lock that a claim takes, so the run cannot look for its session too early.
    with store.claiming(session.project, session.bead):
        run = client.create_flow_run_from_deployment(
            UUID(endpoint.deployments[flow]),
            parameters={"project": str(session.project.root), **parameters},
            idempotency_key=key,
            state=Scheduled(message="Taking over a session that had lost its run."),
        )
        store.update(session, flow_run_id=str(run.id), flow_run_url=endpoint.run_url(str(run.id)))
