"""The beads as far as Gemba believes them.

An agent that closes its own bead unblocks nothing, and a `git stash` reopens nothing.
"""

import math
from collections.abc import Iterable
from contextlib import suppress

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.lines import updated_at
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.landings import Closing, closings, forget_closings
from gemba_tasks.ledger.sessions import live_beads


def trusted_graph(project: Project) -> Graph:
    """Return the project's beads, with the unverified ones in progress and the done ones closed."""
    # Asked twice, since a session may end or begin while the beads are read.
    before = live_beads(project)
    graph = open_store(project).load()
    live = before | live_beads(project)
    graph = _with_status(graph, [each.bead for each in _undone_closings(project, graph)], "closed")
    closed = {each for each in live if each in graph.beads and not graph.beads[each].is_active}
    return as_in_progress(graph, [each for each in live if not (live[each] and each in closed)])


def mend_tracker(project: Project) -> None:
    """Close again the beads whose records were taken back to before Gemba closed them."""
    beads, live = open_store(project), live_beads(project)
    for closing in _undone_closings(project, beads.load()):
        if closing.bead not in live:
            progress.report(f"Closing {closing.bead} again: the tracker went back to before that.")
            beads.close(closing.bead, closing.reason)


def reopen(project: Project, bead_id: str) -> list[str]:
    """Reopen the bead and the groups that hold it, where they are closed, and return those ids."""
    graph = trusted_graph(project)
    line = [graph.get(bead_id), *graph.ancestors(bead_id)]
    closed = [each.id for each in line if each.status == "closed"]
    forget_closings(project, closed)
    for each in reversed(closed):
        open_store(project).reopen(each)
    return closed


def as_in_progress(graph: Graph, bead_ids: Iterable[str]) -> Graph:
    return _with_status(graph, bead_ids, "in_progress")


def _with_status(graph: Graph, bead_ids: Iterable[str], status: str) -> Graph:
    corrected = {
        bead.id: Bead(bead.fields | {"status": status})
        for bead in map(graph.beads.get, bead_ids)
        if bead and bead.status != status
    }
    return Graph((graph.beads | corrected).values()) if corrected else graph


def _undone_closings(project: Project, graph: Graph) -> list[Closing]:
    found = ((closing, graph.beads.get(closing.bead)) for closing in closings(project))
    return [each for each, bead in found if bead and bead.is_active and _is_older(bead, each)]


def _is_older(bead: Bead, closing: Closing) -> bool:
    """Tell whether this record is from before the closing. One that was reopened is newer."""
    with suppress(ValueError):
        # bd keeps its times in whole seconds.
        held = bead.status == "in_progress" and bead.assignee == closing.actor
        return updated_at(bead) < (closing.at if held else math.floor(closing.at))
    return False
