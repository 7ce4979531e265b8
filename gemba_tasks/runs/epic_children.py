"""An epic's child runs: starting them, hearing how they end, and cancelling them."""

from collections.abc import Collection
from contextlib import suppress
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling

from gemba_tasks.beads.model import Bead
from gemba_tasks.core import progress
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.epics.cascade import Cascade
from gemba_tasks.ledger import epics, placements
from gemba_tasks.ledger.sessions import live_beads, live_sessions, sessions_of
from gemba_tasks.runs import current
from gemba_tasks.runs.children import read_runs, start_run
from gemba_tasks.runs.hosts import lead_assign, lead_collect
from gemba_tasks.sessions.lifecycle import set_outcome
from gemba_tasks.work.ending import finalize


def start_child(run: Cascade, bead: Bead) -> None:
    agent = run.limits.agent_of(bead)
    with epics.start_lock(run.project, run.epic_id):
        if epics.is_canceled(run.project, run.epic_id):
            return
        taker = (_start_on_a_host if run.spread else _start_here)(run, bead, agent)
    if taker is not None:
        run.running.add(bead.id)
        progress.report(f"{bead.id} goes to {taker}: {one_line(bead.title)}")


def _start_on_a_host(run: Cascade, bead: Bead, agent: str) -> str | None:
    try:
        with lead_collect.placing(run.project, run.epic_id):
            return lead_assign.place(run.project, run.plan.graph, run.epic_id, bead, agent or None)
    except lead_assign.Unplaceable as error:
        run.failures[bead.id] = str(error)
        epics.fail_child(run.project, run.epic_id, bead.id, str(error))
        return None


def _start_here(run: Cascade, bead: Bead, agent: str) -> str:
    earlier = sessions_of(run.project, bead.id)
    parameters = {
        "project": str(run.project.root),
        "bead_id": bead.id,
        "agent": agent or None,
        "base": run.base,
        "epic": run.epic_id,
        # Reuse the worktree that an earlier run of the epic left.
        "reuse": bool(earlier and earlier[-1].epic),
    }
    child = start_run("dispatch", parameters, name=f"dispatch {one_line(bead.id)}")
    epics.add_child(run.project, run.epic_id, bead.id, str(child.id))
    return agent


def observe_children(run: Cascade) -> None:
    """Record the children that have ended. While one has a live session here, it has not."""
    placed = {each.bead for each in placements.unsettled(run.project, run.epic_id)}
    if placed:
        lead_collect.follow(current.client(), run.project, run.epic_id)
    live = live_beads(run.project).keys() | placed
    children = epics.children(run.project, run.epic_id)
    unseen = [run_id for bead_id, run_id in children.items() if bead_id not in live]
    for run_id, failure in endings(current.client(), unseen).items():
        epics.end_child(run.project, run_id, failure)


def endings(client: SyncPrefectClient, run_ids: list[str]) -> dict[str, str | None]:
    """Of the runs that have ended, why each failed; None for one that did not, or was deleted."""
    ended: dict[str, str | None] = dict.fromkeys(run_ids)
    for run_id, run in read_runs(client, run_ids).items():
        if not (run.state and run.state.is_final()):
            del ended[run_id]
        elif not run.state.is_completed():
            ended[run_id] = run.state.message or f"its run is {run.state.name}"
    return ended


def cancel_children(client: SyncPrefectClient, project: Project, epic_id: str) -> None:
    """Start no more, and end those that run. Beads dispatched alone are left alone."""
    with epics.start_lock(project, epic_id):
        epics.cancel(project, epic_id)
    sessions = [each for each in live_sessions(project) if each.epic == epic_id]
    run_ids = {*epics.children(project, epic_id).values()}
    run_ids.update(session.flow_run_id for session in sessions if session.flow_run_id)
    cancel_runs(client, project, run_ids, f"the run of {epic_id} was cancelled")


def cancel_runs(
    client: SyncPrefectClient, project: Project, run_ids: Collection[str], reason: str
) -> None:
    sessions = [
        set_outcome(session, "canceled", reason)
        for session in live_sessions(project)
        if session.flow_run_id in run_ids
    ]
    # A run whose work was accepted a moment ago is left to complete.
    completing = {session.flow_run_id for session in sessions if session.accepted}
    for run_id in set(run_ids) - completing - endings(client, list(run_ids)).keys():
        with suppress(ObjectNotFound):
            client.set_flow_run_state(UUID(run_id), Cancelling(message=reason))
    for session in sessions:
        finalize(session)
