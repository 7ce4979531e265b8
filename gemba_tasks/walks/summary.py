"""A walk as Markdown. Titles and notes are in code blocks, so they stay text."""

from collections import Counter

from gemba_tasks.core.clock import iso
from gemba_tasks.core.text import count, fenced, one_line
from gemba_tasks.ledger.walks import SETTLED, Item, Walk

_HEADINGS = {
    "ratify": "Ratified",
    "modify": "To be modified",
    "reject": "Rejected",
    "defer": "Deferred",
    "handoff": "Handed off",
    SETTLED: "Settled elsewhere",
    None: "Not reviewed",
}


def summary(walk: Walk) -> str:
    tally = Counter(item.decision for item in walk.items)
    headings = {decision: heading for decision, heading in _HEADINGS.items() if tally[decision]}
    totals = ", ".join(f"{tally[each]} {heading.lower()}" for each, heading in headings.items())
    parts = [
        f"# Gemba Walk {walk.id}",
        f"Started {iso(walk.started_at)}, on work since {iso(walk.since)}.",
        f"{count(len(walk.items), 'item')}: {totals}.",
    ]
    for decision, heading in headings.items():
        entries = (_entry(item) for item in walk.items if item.decision == decision)
        parts += [f"## {heading}", fenced("\n".join(entries))]
    return "\n\n".join(parts) + "\n"


def _entry(item: Item) -> str:
    notes = [*(f"Note: {item.note}".splitlines() if item.note else []), *item.outcome.splitlines()]
    heading = f"{item.number}. {item.bead} ({item.kind}): {one_line(item.title, 200)}"
    return "\n   ".join([heading, *notes])
