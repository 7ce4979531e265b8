"""Announcing ready beads with `gemba.bead.ready`, and starting the dispatch of one."""

import logging
import time
from pathlib import Path

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.epics import auto_rules
from gemba_tasks.epics.limits import limits_for
from gemba_tasks.ledger import ready_beads
from gemba_tasks.ledger.sessions import live_beads, sessions_of_run
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.runs import current, events
from gemba_tasks.runs.children import start_run
from gemba_tasks.runs.epic_children import cancel_runs, endings
from gemba_tasks.runs.steps import step

log = logging.getLogger("gemba")
AUTO = "auto"
# Deferrals end, and settings change, with no sign in the beads.
_RECHECK_SECONDS = 15

_last_seen: dict[Path, object] = {}


def announce_ready_beads() -> None:
    """Announce the ready beads of each project with auto on. It is cheap if nothing is new."""
    for project in auto_rules.projects_switched_on():
        try:
            news = (
                open_store(project).stamp(),
                live_beads(project),
                ready_beads.on_their_way(project),
                ready_beads.refusals(project),
                time.monotonic() // _RECHECK_SECONDS,
            )
            if _last_seen.get(project.root) != news:
                _last_seen[project.root] = news
                _announce(project)
                auto_rules.set_fault(project, None)
        except (GembaError, OSError) as error:  # One broken project must not stop the others.
            if auto_rules.fault(project) != str(error):
                auto_rules.set_fault(project, str(error))
                log.warning("cannot announce the beads of %s: %s", project.root, error)


def _announce(project: Project) -> None:
    """Announce as many beads as can start now, so that priority holds and no queue builds up."""
    busy = ready_beads.on_their_way(project) | live_beads(project).keys()
    graph = trusted_graph(project)
    skipped = {*busy, *auto_rules.held_back(project, graph), *ready_beads.refusals(project)}
    ready = [bead for bead in graph.ready() if graph.is_free(bead) and bead.id not in skipped]
    if not ready:
        return
    running = [bead for bead in map(graph.beads.get, busy) if bead and bead.is_active]
    for bead in limits_for(project, None, None).fitting(ready, running):
        ready_beads.mark_announced(project, bead.id)
        events.emit("bead.ready", project, bead.id, bead=bead.id, source=AUTO)


@step("take the bead")
def reason_to_pass(project: Project, bead_id: str, source: str) -> str | None:
    """Why this event starts nothing. With None, the bead is this run's to dispatch."""
    if source == AUTO and not auto_rules.is_on(project):
        return "gemba auto is off."
    if not ready_beads.take(project, bead_id, current.run_id()):
        return f"{bead_id} is already being dispatched."
    reason: str | None = "the beads could not be read."
    try:
        graph = trusted_graph(project)
        obstacle = graph.obstacle(graph.get(bead_id))
        held = auto_rules.held_back(project, graph).get(bead_id)
        reason = obstacle.message if obstacle else held and f"{bead_id} is left alone: {held}."
    finally:
        if reason:
            ready_beads.let_go(project, bead_id)
    return reason


@step("start the dispatch")
def start_dispatch(project: Project, bead_id: str) -> str:
    parameters = {"project": str(project.root), "bead_id": bead_id}
    return str(
        start_run("dispatch", parameters, name=f"dispatch {one_line(bead_id)}", child=False).id
    )


@step("await the agent")
def await_agent(project: Project, bead_id: str, run_id: str, source: str) -> str | None:
    """Wait until the agent runs, or return why it never did. `gemba auto off` ends the wait."""
    failure, asked = None, time.monotonic()
    while not any(each.launches for each in sessions_of_run(project, run_id)):
        if source == AUTO and not auto_rules.is_on(project):
            cancel_runs(current.client(), project, [run_id], "gemba auto was switched off")
        if time.monotonic() - asked > 0.5:
            asked = time.monotonic()
            if ended := endings(current.client(), [run_id]):
                failure = ended[run_id]
                break
        time.sleep(0.05)
    # A run that lost a race for the bead is no reason to hold the bead back.
    lasting = failure and bead_id not in live_beads(project)
    ready_beads.let_go(project, bead_id, failure if lasting else None)
    return failure
