from gemba_tasks.cli import context, output
from gemba_tasks.ledger import placements
from gemba_tasks.ledger.evidence import epic_flags, evidence_for, evidence_of
from gemba_tasks.ledger.sessions import sessions_of_epic


def evidence(bead: str, /) -> None:
    """Show the proof of a bead's work.

    Args:
        bead: A bead, one of its sessions, or an epic for all of its beads.
    """
    project = context.project()
    columns: tuple[str, ...] = ("session", "kind", "source", "summary")
    of_epic = sessions_of_epic(project, bead)
    items = placements.evidence_elsewhere(project, "epic", bead)
    if of_epic or items:
        items += [item for session in of_epic for item in evidence_of(session)]
        items += epic_flags(project, bead)
        columns = ("bead", *columns[1:])
    elif placed := placements.of_session(project, bead):
        items = evidence_for(project, placed.bead)
    else:
        items = evidence_for(project, context.session(bead).bead)
    output.show(
        items, lambda: output.table(columns, ([item[c] for c in columns] for item in items), 110)
    )
