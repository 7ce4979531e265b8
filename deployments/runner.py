"""Running the table's flows in threads: starting, cancelling, and taking up interrupted runs."""

import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import Abort, Pause
from prefect.flow_engine import run_flow
from prefect.states import Cancelled, Pending, Running

from gemba_tasks.runs import current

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
        self._cancelling: set[UUID] = set()
        self._wake = threading.Event()
        self._survey_at = 0.0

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
            except Exception as error:
                log.warning("could not look for runs: %r", error)
            self._wake.wait(_POLL_SECONDS)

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
        in_hand = set(self._running)
        for run in self._unfinished_runs(in_hand):
            assert run.state is not None
            if run.state.is_cancelling() or run.state.is_cancelled():
                if run.id not in self._cancelling:
                    self._cancelling.add(run.id)
                    threading.Thread(target=self._cancel, args=[run], daemon=True).start()
            elif run.state.name != "Suspended":
                self._launch(run.id, run.deployment_id)

    def _unfinished_runs(self, in_hand: set[UUID]) -> list[FlowRun]:
        """Find the runs being cancelled, and those that nobody runs since an executor died."""
        ours = {"deployment_id": {"any_": list(self._flow_names)}}
        unattended = ["PENDING", "RUNNING", "PAUSED", "CANCELLING"]
        searches = [
            {"id": {"not_any_": list(in_hand)} if in_hand else None, "state": _in(unattended)}
        ]
        if in_hand:
            searches.append(
                {"id": {"any_": list(in_hand)}, "state": _in(["CANCELLING", "CANCELLED"])}
            )
        return [
            run
            for search in searches
            for run in self.client.read_flow_runs(
                flow_run_filter=FlowRunFilter.model_validate(ours | search), limit=_PAGE
            )
        ]

    def _launch(self, run_id: UUID, deployment_id: UUID | None) -> None:
        assert deployment_id is not None
        self._running.add(run_id)
        flow_name = self._flow_names[deployment_id]
        threading.Thread(target=self._run, args=[run_id, flow_name], daemon=True).start()

    def _run(self, run_id: UUID, flow_name: str) -> None:
        try:
            run = self.client.read_flow_run(run_id)
            with suppress(Abort, Pause):
                run_flow(FLOWS[flow_name], run, run.parameters, return_type="state")
        except BaseException as error:
            log.warning("run %s broke off: %r", run_id, error)
        finally:
            current.on_resume.pop(str(run_id), None)
            self._running.discard(run_id)
            self._wake.set()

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
            state = self.client.read_flow_run(run.id).state
            if state and state.is_cancelling():
                self.client.set_flow_run_state(run.id, Cancelled())
        except Exception as error:
            log.warning("could not cancel run %s: %r", run.id, error)
        finally:
            self._cancelling.discard(run.id)


def _in(state_types: list[str]) -> dict[str, object]:
    return {"type": {"any_": state_types}}
