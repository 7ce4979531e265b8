"""The beads as far as Gemba believes them. An agent that closes its own bead unblocks nothing."""

from gemba_tasks import ledger
from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.stores import open_store
from gemba_tasks.project import Project


def unverified_beads(project: Project) -> dict[str, str]:
    """Beads with a live session whose work is yet to be accepted, each with its agent."""
    sql = (
        "SELECT bead, json_extract(profile, '$.name') FROM sessions"
        " WHERE ended_at IS NULL AND NOT finished"
    )
    return {row[0]: row[1] for row in ledger.query(project, sql)}


def trusted_graph(project: Project) -> Graph:
    """The project's beads, with every unverified one in progress."""
    # Asked twice, since a session may end or begin while the beads are read.
    before = unverified_beads(project)
    graph = open_store(project).load()
    unverified = (graph.beads.get(bead_id) for bead_id in before | unverified_beads(project))
    corrected = {
        bead.id: Bead(bead.fields | {"status": "in_progress"})
        for bead in unverified
        if bead and bead.status != "in_progress"
    }
    return Graph((graph.beads | corrected).values()) if corrected else graph
