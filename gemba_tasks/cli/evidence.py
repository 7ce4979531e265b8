from gemba_tasks.cli import context, output
from gemba_tasks.sessions.evidence import evidence_for


def evidence(bead: str, /) -> None:
    session = context.session(bead)
    items = evidence_for(session.project, session.bead)
    columns = ("session", "kind", "source", "summary")
    output.show(
        items, lambda: output.table(columns, ([item[c] for c in columns] for item in items), 110)
    )
