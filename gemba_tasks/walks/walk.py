"""Starting, resuming, ending and summing up a walk.

Its agenda has open escalations, failed work, and beads closed or filed lately.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead, read_timestamp
from gemba_tasks.core.clock import iso
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, fenced, one_line, printable
from gemba_tasks.ledger import database
from gemba_tasks.ledger.escalations import ABOUT_THE_LAST_TURN, AFTER_THE_END, open_escalations
from gemba_tasks.ledger.sessions import latest_failed
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.ledger.walks import (
    DISCARDED,
    SETTLED,
    Item,
    Walk,
    begin_walk,
    decided_items,
    end_open_walk,
    extend_walk,
    latest_walk,
    sessions_rejected,
    update_item,
)

HOURS = 24
MAX_DETAIL = 20_000
_HEADINGS = {
    "ratify": "Ratified",
    "modify": "To be modified",
    "reject": "Rejected",
    "defer": "Deferred",
    "handoff": "Handed off",
    SETTLED: "Settled elsewhere",
    None: "Not reviewed",
}


def resume_walk(project: Project, hours: float | None = None) -> Walk | None:
    """The open walk, brought up to date, or a new one. None if there is nothing to review."""
    before = _open_walk(project)
    since = time.time() - (hours or HOURS) * 3600
    since = min(since, before.since) if before else since
    current = agenda(project, since)
    with database.transaction(project):
        if not (walk := _open_walk(project)):
            if not current:
                return None
            begin_walk(project, since)
            walk = current_walk(project)
        keys, known = {item.key for item in current}, {item.key for item in walk.items}
        for item in walk.pending:
            if item.key not in keys:
                update_item(project, item, decision=SETTLED, outcome="Dealt with outside the walk.")
        extend_walk(project, walk, since, (item for item in current if item.key not in known))
    return current_walk(project)


def current_walk(project: Project) -> Walk:
    walk = latest_walk(project)
    assert walk
    return walk


def end_walk(project: Project) -> Walk:
    """End the latest walk, if it is open, and write its summary."""
    end_open_walk(project)
    walk = current_walk(project)
    path = summary_path(project, walk)
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, summary(walk).encode())
    return walk


def summary_path(project: Project, walk: Walk) -> Path:
    return project.state / "walks" / f"walk-{walk.id}.md"


def _open_walk(project: Project) -> Walk | None:
    walk = latest_walk(project)
    return walk if walk and not walk.ended_at else None


def agenda(project: Project, since: float) -> list[Item]:
    """List the items, most urgent first. A deferred one comes back; a decided one does not."""
    graph = trusted_graph(project)
    earlier = decided_items(project)
    last = {item.key: item.decision for item in earlier}
    waiting = list(_escalations(project, graph))
    covered = {item.bead for item in waiting}
    failed = [item for item in _failures(project, graph) if item.bead not in covered]
    # A bead that was reviewed in any other way, and then reopened, is not news.
    covered |= {item.bead for item in (*failed, *earlier) if item.kind != "filed"}
    beads = [it for it in _beads(graph) if it.kind == "closed" or it.bead not in covered]
    others = [
        item
        for item in (*failed, *sorted(beads, key=lambda item: (item.kind, item.at)))
        if last.get(item.key) == "defer" or (item.at >= since and item.key not in last)
    ]
    return [*waiting, *others]


def _escalations(project: Project, graph: Graph) -> Iterator[Item]:
    for each in open_escalations(project):
        title = printable(graph.beads[each.bead].title) if each.bead in graph.beads else ""
        detail = f"{each.kind} ({each.urgency}, {each.source}): {each.prompt}"
        yield Item(each.id, "escalation", each.bead, title, detail, each.opened_at, each.id)


def _failures(project: Project, graph: Graph) -> Iterator[Item]:
    """Beads that are not closed, and whose latest session failed."""
    # To reject one of these is to give the session up, so its failure is no news.
    given_up = sessions_rejected(project, ABOUT_THE_LAST_TURN + AFTER_THE_END)
    for each in latest_failed(project):
        if each.id not in given_up and (bead := graph.beads.get(each.bead)) and bead.is_active:
            detail = f"{each.agent} failed: {each.detail}"
            yield Item(
                each.id, "failed", bead.id, printable(bead.title), detail, each.ended_at or 0
            )


def _beads(graph: Graph) -> Iterator[Item]:
    for bead in graph.beads.values():
        closed = bead.status == "closed"
        at = _moment(bead, "closed_at" if closed else "created_at")
        if not at or not bead.is_listed:
            continue
        title, reason = printable(bead.title), str(bead.fields.get("close_reason") or "")
        if not closed:
            detail = printable(bead.description[:MAX_DETAIL])
            yield Item(f"filed {bead.id}", "filed", bead.id, title, detail, at)
        elif reason != DISCARDED:
            yield Item(f"closed {bead.id} {at}", "closed", bead.id, title, printable(reason), at)


def _moment(bead: Bead, field: str) -> float | None:
    """Read a bead's time. One that was closed by editing its line may have only `updated_at`."""
    value = bead.fields.get(field) or (field == "closed_at" and bead.fields.get("updated_at"))
    with suppress(ValueError):
        return read_timestamp(value, field) if value else None
    return None


def summary(walk: Walk) -> str:
    """The walk as Markdown. Titles and notes are in code blocks, so they stay text."""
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
