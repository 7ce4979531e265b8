"""The beads as far as Gemba believes them. An agent that closes its own bead unblocks nothing."""

from collections.abc import Iterable

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import live_beads


def trusted_graph(project: Project) -> Graph:
    """The project's beads, with every unverified one in progress."""
    # Asked twice, since a session may end or begin while the beads are read.
    before = live_beads(project)
    graph = open_store(project).load()
    live = before | live_beads(project)
    return as_in_progress(graph, [bead_id for bead_id, accepted in live.items() if not accepted])


def as_in_progress(graph: Graph, bead_ids: Iterable[str]) -> Graph:
    corrected = {
        bead.id: Bead(bead.fields | {"status": "in_progress"})
        for bead in map(graph.beads.get, bead_ids)
        if bead and bead.status != "in_progress"
    }
    return Graph((graph.beads | corrected).values()) if corrected else graph
