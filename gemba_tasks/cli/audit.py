from gemba_tasks.cli import context, output
from gemba_tasks.ledger.audit import trail


def audit() -> None:
    entries = trail(context.project())
    columns = ("at", "who", "action", "asked", "resolved", "outcome")
    rows = ([entry[column] for column in columns] for entry in entries)
    output.show(entries, lambda: output.table(columns, rows) if entries else "Nothing yet.")
