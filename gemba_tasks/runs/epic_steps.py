"""The steps of an epic's run."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import Pause

from gemba_tasks.beads.plan import Plan
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.waiting import Patience
from gemba_tasks.epics import allowance
from gemba_tasks.epics.cascade import Cascade, EpicOrder
from gemba_tasks.epics.preflight import require_runnable
from gemba_tasks.hosts.remote_epic import gather_epic
from gemba_tasks.ledger import epics, failed_starts
from gemba_tasks.ledger.evidence import landed_flags
from gemba_tasks.ledger.sessions import sessions_of_epic
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.runs import current, events
from gemba_tasks.runs.checkpoint_steps import take_project_checkpoint
from gemba_tasks.runs.epic_children import cancel_children, observe_children
from gemba_tasks.runs.epic_page import show_progress
from gemba_tasks.runs.patch_page import show_patch
from gemba_tasks.runs.prefect_internals import stop_if_suspended
from gemba_tasks.runs.replies import Canceled
from gemba_tasks.runs.steps import step
from gemba_tasks.scm.branches import default_branch, epic_branch, safe_name
from gemba_tasks.scm.epic_branches import open_epic_branch
from gemba_tasks.scm.layout import find_project
from gemba_tasks.work.epic_branch import start_over

_GLANCE_SECONDS = 0.04
_ASK_SERVER_SECONDS = 0.25
# Beads on other hosts are asked about for as long as they run.
_ASK_HOSTS_SECONDS = 1


@contextmanager
def running_epic(path: Path, order: EpicOrder) -> Iterator[Cascade]:
    """Be the epic's one run."""
    project = find_project(path)
    lock = project.state / Lock.EPIC_RUN.of(safe_name(order.epic))
    # A run that carries on after an answer may be asked for while the last one is closing.
    with locked(lock, wait=not order.retry_failed) as alone:
        if not alone:
            raise Refused(
                "epic_running",
                f"{order.epic} is already running.",
                f"Follow it:  gemba dispatch {order.epic} --wait",
            )
        paused = False
        try:
            with failed_starts.noting(project, order.epic, current.run_id(), is_epic=True):
                plan = Plan(trusted_graph(project), order.epic)
                run = Cascade(project, order, order.base or default_branch(project), plan)
                with closing(run.preparer):
                    yield run
        except Pause:
            paused = True  # Once resumed, the run takes the epic up where it stands.
            raise
        finally:
            if not paused:
                epics.end(project, current.run_id())


@step("open the epic")
def open_epic(run: Cascade) -> bool:
    """Record the run and make its branch. False if it is only taken up again, after a restart."""
    earlier = epics.find(run.project, run.epic_id)
    again = earlier is not None and earlier.flow_run_id == current.run_id()
    if again and earlier and earlier.status and not earlier.ended_at:
        return False
    observe_children(run)
    if not (again and run.plan.epic.status == "closed"):  # A Retry, for the publishing alone.
        require_runnable(run, current.poster())
    run.reopen_groups()
    open_epic_branch(run.project, run.epic_id, run.base)
    if run.spread:
        gather_epic(run.project, run.epic_id)
    else:
        start_over(run.project, run.epic_id, run.base)
    epics.begin(
        run.project,
        run.plan.epic,
        current.run_id(),
        current.url(),
        run.order.options(),
        retry_failed=run.order.retry_failed,
    )
    allowance.stop_asking(run.project, run.epic_id)
    current.add_title(run.plan.epic.title)
    state = current.client().read_flow_run(current.flow_run().id).state
    if state and state.is_cancelling():  # Cancelled before there was a record to mark.
        epics.cancel(run.project, run.epic_id)
    events.emit("epic.started", run.project, run.epic_id, epic=run.epic_id)
    return True


def watch(run: Cascade) -> Iterator[Patience]:
    """Yield at once, and again whenever something has happened, until nothing more can.

    What it yields keeps a half-saved file or a restarting server from ending the night.
    """
    patience = Patience(GembaError, OSError, httpx.HTTPError)
    while True:
        stop_if_suspended()
        news = None
        with patience.tolerate(clears=False):
            news = run.news()
        yield patience
        if epics.is_canceled(run.project, run.epic_id):
            cancel_children(current.client(), run.project, run.epic_id)
            if not epics.children(run.project, run.epic_id):
                return
            time.sleep(_ASK_SERVER_SECONDS)
        elif patience.failing_since is not None:
            time.sleep(1)
        else:
            with patience.tolerate():
                if not run.has_work_in_hand() and run.close_unless(news):
                    return
                _await_news(run, news)


def _await_news(run: Cascade, old: object) -> None:
    asked = time.monotonic()
    while run.news() == old:
        time.sleep(_GLANCE_SECONDS)
        if time.monotonic() - asked > (_ASK_HOSTS_SECONDS if run.spread else _ASK_SERVER_SECONDS):
            observe_children(run)
            asked = time.monotonic()


def refresh_epic(run: Cascade) -> None:
    """Hear from the children, read the beads, and close each group whose last child has closed."""
    observe_children(run)
    run.look()
    while groups := run.finished_groups():
        if run.spread:
            gather_epic(run.project, run.epic_id)
        for group in groups:
            _close_group(run, group.id)
        run.look()


@step("close the group", task_run_name="close {bead_id}")
def _close_group(run: Cascade, bead_id: str) -> None:
    reason = f"All of its beads are done. The work is on {epic_branch(run.epic_id)}."
    open_store(run.project).close(bead_id, reason)
    events.emit("bead.closed", run.project, bead_id, bead=bead_id, epic=run.epic_id)


def outcome_of(run: Cascade) -> dict[str, Any]:
    """Return the epic's status as JSON if it is done, and otherwise raise why it is not."""
    status = run.status()
    if run.spent and status.queued:
        allowance.ask_for_more(run.project, run.order, run.spent)
    status = status.stopped()
    show_progress(run, status)
    show_patch(run.project, run.epic_id, sessions_of_epic(run.project, run.epic_id))
    canceled = epics.is_canceled(run.project, run.epic_id)
    finished = len(status.done) == status.total and status.closed
    ending = "completed" if finished else "canceled" if canceled else "failed"
    flagged = len(landed_flags(run.project, run.epic_id))
    detail = status.summary() + (f", {flagged} flagged" if flagged else "")
    events.emit(f"epic.{ending}", run.project, run.epic_id, epic=run.epic_id, detail=detail)
    if finished:
        return status.as_json() | {"flow_run_url": current.url()}
    fix = f"What is done is on {epic_branch(run.epic_id)}. Carry on:  gemba dispatch {run.epic_id}"
    if canceled:
        raise Canceled("canceled", f"{run.epic_id} was canceled: {status.summary()}.", fix)
    lines = [f"{run.epic_id} is unfinished: {status.summary()}."]
    lines += status.explanation().splitlines()[:20]
    raise GembaError("epic_unfinished", "\n  ".join(lines), fix)


def cancel_epic_of_run(path: Path, flow_run_id: str) -> None:
    """Cancel the run's epic, even with the run's own thread gone, as after a restart."""
    project = find_project(path)
    if epic := epics.epic_of_run(project, flow_run_id):
        with get_client(sync_client=True) as client:
            cancel_children(client, project, epic.id)
        epics.end(project, flow_run_id)


def checkpoint_after_epic(run: Cascade) -> None:
    """Checkpoint the project. If that fails the step shows it, and the epic's outcome stands."""
    try:
        take_project_checkpoint(run.project, "after-epic")
    except (GembaError, OSError) as error:
        progress.report(f"No checkpoint after the epic: {explain(error)}")
