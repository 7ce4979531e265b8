"""Running the table's flows in threads: starting, cancelling, and taking up interrupted runs."""

import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.flow_engine import run_flow
from prefect.states import Cancelled, Pending, Running, Suspended

from gemba_tasks.core.settings import host_name
from gemba_tasks.hosts.pool import HOST_TAG
from gemba_tasks.runs import current, forms
from gemba_tasks.runs.children import read_runs
from gemba_tasks.runs.questions import RESPOND

from .table import FLOWS

log = logging.getLogger("gemba")
_POLL_SECONDS = 5
_SURVEY_SECONDS = 15
_PAGE = 200


class Runner:
    """Runs the table's flows, and no other, whatever a deployment is changed to say."""

    def __init__(self, client: SyncPrefectClient, flow_names: dict[UUID, str]) -> None:
        self.client = client
        self._flow_names = flow_names
        self._running: set[UUID] = set()
        self._begun: dict[UUID, FlowRun] = {}
        """The runs that may have work to end: those that are running, or suspended."""
        self._cancelling: set[UUID] = set()
        self._wake = threading.Event()
        self._survey_at = self._count_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._loop, name="runner", daemon=True).start()

    def look_for_due_runs(self) -> None:
        self._wake.set()

    def look_around(self) -> None:
        """Wake the runner, to look for runs to cancel or take up as well as for due ones."""
        self._survey_at = 0
        self._wake.set()

    def _loop(self) -> None:
        while True:
            self._wake.clear()
            try:
                self._start_due_runs()
                if time.monotonic() >= self._survey_at:
                    self._survey_at = time.monotonic() + _SURVEY_SECONDS
                    self._survey()
                if time.monotonic() >= self._count_at:
                    self._count_at = time.monotonic() + _POLL_SECONDS
                    self._cancel_deleted_runs()
            except Exception as error:
                log.warning("could not look for runs: %r", error)
            # At least a moment, in case the server is down and the survey is overdue.
            self._wake.wait(min(_POLL_SECONDS, max(self._survey_at - time.monotonic(), 1)))

    def _start_due_runs(self) -> None:
        due = self.client.get_scheduled_flow_runs_for_deployments(
            list(self._flow_names), scheduled_before=datetime.now(UTC)
        )
        for run in due:
            if run.id in self._running:
                # Retried while its thread is still at work, so that thread carries on.
                self.client.set_flow_run_state(run.id, Running(), force=True)
            elif self.client.set_flow_run_state(run.id, Pending()).status == SetStateStatus.ACCEPT:
                self._launch(run.id, run.deployment_id)

    def _survey(self) -> None:
        """Cancel what is being cancelled, and take up what nobody runs since an executor died."""
        in_hand, begun = set(self._running), list(self._begun)
        others = {"not_any_": list(in_hand)} if in_hand else None
        # A `respond` run is paused with nobody to run it, and there may be very many.
        threaded = [id_ for id_, name in self._flow_names.items() if name != RESPOND]
        found = [
            *self._find(["PENDING", "RUNNING", "CANCELLING"], list(self._flow_names), others),
            *self._find(["PAUSED"], threaded, others),
        ]
        if begun:
            found += self._find(
                ["CANCELLING", "CANCELLED"], list(self._flow_names), {"any_": begun}
            )
        for run in found:
            assert run.state is not None
            if run.state.is_cancelling() or run.state.is_cancelled():
                self._begin_to_cancel(run)
            elif run.state.name == "Suspended":
                self._begun[run.id] = run
            elif run.id not in self._running:
                self._launch(run.id, run.deployment_id)
        suspended = FlowRunFilter.model_validate({"state": {"name": {"any_": ["Suspended"]}}})
        for run in self.client.read_flow_runs(flow_run_filter=suspended):
            if run.deployment_id in self._flow_names or HOST_TAG + host_name() in run.tags:
                self._resume_in_time(run)

    def _find(self, states: list[str], deployments: list[UUID], ids: Any) -> list[FlowRun]:
        search = {"state": {"type": {"any_": states}}, "deployment_id": {"any_": deployments}}
        wanted = FlowRunFilter.model_validate(search | {"id": ids})
        return self.client.read_flow_runs(flow_run_filter=wanted, limit=_PAGE)

    def _resume_in_time(self, run: FlowRun) -> None:
        """Resume a run when its pause times out, as the UI promises. The server would fail it."""
        assert run.state is not None
        details = run.state.state_details
        if not (until := details.pause_timeout or details.scheduled_time):
            return
        if details.pause_timeout:
            message = f"It goes on at {until.astimezone():%a %H:%M:%S %Z}, or at Resume."
            untimed: State = Suspended(message=message, state_details={"scheduled_time": until})
            self.client.set_flow_run_state(run.id, untimed, force=True)
        if (left := until.timestamp() - time.time()) > 0:
            self._survey_at = min(self._survey_at, time.monotonic() + left)
        else:
            self.client.resume_flow_run(run.id)

    def _cancel_deleted_runs(self) -> None:
        """End the work of runs that have been deleted, for which Prefect sends no event."""
        begun = {str(run_id): run for run_id, run in self._begun.copy().items()}
        wanted = FlowRunFilter.model_validate({"id": {"any_": list(begun)}})
        if not begun or self.client.count_flow_runs(flow_run_filter=wanted) == len(begun):
            return
        for run_id in begun.keys() - read_runs(self.client, list(begun)).keys():
            run = begun[run_id]
            assert run.deployment_id is not None
            self._begun.pop(run.id, None)
            # If the deployment is gone too, it is the database that was lost, and agents work on.
            with suppress(ObjectNotFound):
                self.client.read_deployment(run.deployment_id)
                deleted: State = Cancelled(name=current.DELETED)
                self._begin_to_cancel(run.model_copy(update={"state": deleted}))

    def _launch(self, run_id: UUID, deployment_id: UUID | None) -> None:
        assert deployment_id is not None
        self._running.add(run_id)
        flow_name = self._flow_names[deployment_id]
        threading.Thread(target=self._run, args=[run_id, flow_name], daemon=True).start()

    def _run(self, run_id: UUID, flow_name: str) -> None:
        flow, paused = FLOWS[flow_name], False
        try:
            run = self._begun[run_id] = self.client.read_flow_run(run_id)
            # Here and not in the flow, since the run's name and its hooks use the parameters too.
            if forms.is_from_form(run.idempotency_key, flow.parameters.properties):
                tidy = forms.trimmed(run.parameters, flow.parameters.required)
                if tidy != run.parameters:
                    run.parameters = tidy
                    self.client.update_flow_run(run_id, parameters=tidy)
            with suppress(Abort):
                run_flow(flow, run, run.parameters, return_type="state")
        except Pause:
            paused = True
        except BaseException as error:
            log.warning("run %s broke off: %r", run_id, error)
        finally:
            current.on_resume.pop(str(run_id), None)
            if not paused:
                self._begun.pop(run_id, None)
            self._running.discard(run_id)
            if paused:
                self._survey_at = 0  # It may have been resumed since.
            self._wake.set()

    def _begin_to_cancel(self, run: FlowRun) -> None:
        if run.id not in self._cancelling:
            self._cancelling.add(run.id)
            threading.Thread(target=self._cancel, args=[run], daemon=True).start()

    def _cancel(self, run: FlowRun) -> None:
        """Cancel a run through its flow's hooks, which end its work. A thread cannot be killed."""
        assert run.deployment_id is not None and run.state is not None
        flow = FLOWS[self._flow_names[run.deployment_id]]
        try:
            while True:
                # Again and again, since the flow may start work after its hook has looked.
                last_time = run.id not in self._running
                for hook in flow.on_cancellation_hooks:
                    hook(flow, run, run.state)
                if last_time:
                    break
                time.sleep(0.3)
            self._begun.pop(run.id, None)
            with suppress(ObjectNotFound):
                state = self.client.read_flow_run(run.id).state
                if state and state.is_cancelling():
                    self.client.set_flow_run_state(run.id, Cancelled())
        except Exception as error:
            log.warning("could not cancel run %s: %r", run.id, error)
        finally:
            self._cancelling.discard(run.id)
