"""Changes that a person makes to beads, kept in step with the work on them.

Every reason to refuse is found before anything is written.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from gemba_tasks.beads.contract import MAX_TITLE, checked_priority, checked_title
from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead, Edge, dependency
from gemba_tasks.beads.plan import Plan
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, first_few, one_line, printable
from gemba_tasks.ledger import epics, escalations, landings, placements
from gemba_tasks.ledger.sessions import claim_lock, live_beads, sessions_of
from gemba_tasks.ledger.trusted_beads import reopen, trusted_graph
from gemba_tasks.scm.branches import epic_branch

PARENT = "parent-child"
_HOLDING = ("blocks", "conditional-blocks", "waits-for", PARENT)
_LINKS = ("related", "relates-to", "discovered-from", "tracks", "caused-by", "supersedes")
_STATUSES = ("open", "in_progress", "blocked", "deferred", "closed")
_TEXTS = {"title", "description", "acceptance_criteria", "design", "notes"}
_STATE = {"status", "assignee", "issue_type", "parent", "defer_until"}


def add_bead(project: Project, title: str, **options: Any) -> Bead:
    """Add a bead. A closed epic that takes one is open again."""
    bead = open_store(project).add(title, **options)
    if options.get("parent"):
        reopen_above(project, bead.id, trusted_graph(project))
    return bead


def bead_for_text(project: Project, text: str) -> Bead:
    """Add a bead whose title is the text's first line, unless an unfinished one says the same."""
    text = printable(text).strip()
    first, _, rest = text.partition("\n")
    if not first:
        raise UsageError("usage", "the task is empty.", 'For example:  gemba run "Fix the typo"')
    title = one_line(first, MAX_TITLE)
    description = rest.strip() if title == first.strip() else text
    with locked(project.state / Lock.BEADS):
        graph = trusted_graph(project)
        if text in graph.beads:
            raise Refused("is_a_bead", f"{text} is a bead.", f"Start it:  gemba dispatch {text}")
        for bead in graph.beads.values():
            same = (bead.title, bead.description) == (title, description)
            if same and bead.is_active and bead.is_for_agents and not graph.parents(bead.id):
                return bead
        return add_bead(project, title, description=description)


def update_bead(project: Project, bead_id: str, fields: dict[str, Any]) -> Bead:
    """Set fields under Beads' names for them, and `parent`."""
    store, fields = open_store(project), _checked(fields)
    with _unclaimable(project, [bead_id]) as graph:
        bead, parent = graph.get(bead_id), fields.get("parent")
        if _STATE & fields.keys():
            _require_idle(project, bead, "change that")
        if parent is not None:
            _require_movable(project, graph, bead)
        if parent:
            _require_no_cycle(graph, bead, Edge(graph.get(parent).id, PARENT))
        if fields.get("defer_until") == "" and bead.status == "deferred":
            fields.setdefault("status", "open")
        status = fields.get("status", bead.status)
        closes, opens = status == "closed" != bead.status, bead.status == "closed" != status
        if closes:
            _require_closable(project, graph, [bead], force=False)
            del fields["status"]
        if opens:
            reopen_bead(project, bead_id)
        store.update(bead_id, **{name: new for name, new in fields.items() if name != "parent"})
        if closes:
            close_beads(project, [bead_id])
        if parent is not None:
            for old in graph.parents(bead_id):
                store.unlink(bead_id, old.id)
        if parent:
            store.link(bead_id, parent, PARENT)
            reopen_above(project, bead_id, trusted_graph(project))
    if _TEXTS & fields.keys() and bead_id in live_beads(project):
        progress.report(f"Its agent has the earlier text. Tell it:  gemba send {bead_id} TEXT")
    return store.load().get(bead_id)


def close_beads(
    project: Project, bead_ids: Sequence[str], reason: str = "", *, force: bool = False
) -> list[Bead]:
    store, bead_ids = open_store(project), list(dict.fromkeys(bead_ids))
    with _unclaimable(project, bead_ids) as graph:
        _require_closable(project, graph, list(map(graph.get, bead_ids)), force=force)
        for bead_id in bead_ids:
            store.close(bead_id, reason or "Closed")
            for session in sessions_of(project, bead_id):
                escalations.close_kinds(session, escalations.AFTER_THE_END, "its bead was closed")
    return list(map(store.load().get, bead_ids))


def reopen_bead(project: Project, bead_id: str, reason: str = "") -> Bead:
    """Make the bead open and unassigned, and its epics open. Work that has landed stays."""
    store = open_store(project)
    with _unclaimable(project, [bead_id]) as graph:
        bead = graph.get(bead_id)
        _require_idle(project, bead, "reopen it")
        landings.forget_closings(project, [bead_id])
        store.reopen(bead_id)
        if reason:
            store.comment(bead_id, f"Reopened: {reason}")
        reopen_above(project, bead_id, graph := trusted_graph(project))
    for landing in landings.standing(project, bead_id)[:1]:
        progress.report(
            f"Its work stays on {epic_branch(landing.epic)}, and the next agent starts from that."
        )
    return graph.get(bead_id)


def reopen_above(project: Project, bead_id: str, graph: Graph) -> None:
    """Reopen the closed epics that hold an unfinished bead, which could otherwise never run."""
    closed = [each.id for each in graph.ancestors(bead_id) if each.status == "closed"]
    if closed and graph.get(bead_id).is_active:
        reopen(project, bead_id)
        progress.report(f"Reopened {', '.join(closed)}, which {bead_id} is part of.")


def link_beads(project: Project, bead_id: str, other_id: str, kind: str = "blocks") -> Bead:
    """Make the bead depend on the other."""
    store, kind = open_store(project), _one_of(kind, (*_HOLDING, *_LINKS), "--type")
    with _unclaimable(project, [bead_id]) as graph:
        bead = graph.get(bead_id)
        edge = Edge(other_id if other_id.startswith("external:") else graph.get(other_id).id, kind)
        if (there := _edge_to(bead, other_id)) and there.kind == kind:
            return bead
        if there:
            raise Refused(
                "already_linked",
                f"{bead_id} has a dependency on {other_id} already, of type {there.kind}.",
                f"Remove that first:  gemba beads dep remove {bead_id} {other_id}",
            )
        if kind == PARENT:
            return update_bead(project, bead_id, {"parent": other_id})
        if kind in _HOLDING:
            _require_no_cycle(graph, bead, edge)
            # A running epic just holds back the beads that it has not started.
            if not bead.is_container:
                _require_idle(project, bead, "make it wait")
        store.link(bead_id, other_id, kind)
    if kind in _HOLDING and not bead.is_active:
        progress.report(f"{bead_id} is closed. To run it again:  gemba beads reopen {bead_id}")
    return store.load().get(bead_id)


def unlink_beads(project: Project, bead_id: str, other_id: str) -> Bead:
    store = open_store(project)
    with _unclaimable(project, [bead_id]) as graph:
        bead = graph.get(bead_id)
        if not (edge := _edge_to(bead, other_id)):
            raise Refused(
                "not_linked",
                f"{bead_id} has no dependency on {one_line(other_id)}.",
                f"Name the bead that waits first. See:  gemba beads show {bead_id}",
            )
        if edge.kind == PARENT:
            _require_movable(project, graph, bead)
        store.unlink(bead_id, edge.target)
    return store.load().get(bead_id)


def beads_in_work(project: Project) -> set[str]:
    """Return the beads that have an agent, on any host, or are about to get one."""
    found = {*live_beads(project), *(each.bead for each in placements.unsettled(project))}
    return found.union(*(epics.children(project, it.id) for it in epics.running_epics(project)))


@contextmanager
def _unclaimable(project: Project, bead_ids: Sequence[str]) -> Iterator[Graph]:
    """Keep these beads from being claimed and all from being changed, and yield the graph."""
    with ExitStack() as locks:
        for bead_id in sorted(bead_ids):
            locks.enter_context(claim_lock(project, bead_id))
        with locked(project.state / Lock.BEADS):
            yield trusted_graph(project)


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    checks: dict[str, Any] = {
        "title": checked_title,
        "priority": checked_priority,
        "issue_type": lambda typed: typed.strip().lower() or "task",
        "status": lambda typed: _one_of(typed, _STATUSES, "--status"),
    }
    return {name: checks[name](new) if name in checks else new for name, new in fields.items()}


def _one_of(typed: str, choices: Sequence[str], option: str) -> str:
    for choice in choices:
        if choice.replace("_", "-") == typed.strip().lower().replace("_", "-"):
            return choice
    message = f'{option} cannot be "{one_line(typed)}".'
    raise UsageError("usage", message, f"Use one of:  {', '.join(choices)}")


def _edge_to(bead: Bead, other_id: str) -> Edge | None:
    return next((edge for edge in bead.edges if edge.target.lower() == other_id.lower()), None)


def _require_idle(project: Project, bead: Bead, wish: str) -> None:
    if any(each.id == bead.id for each in epics.running_epics(project)):
        code, why = "epic_running", "is running"
    elif bead.id in beads_in_work(project):
        code, why = "bead_claimed", "has an agent"
    else:
        return
    fix = f"Wait for it, or end it first (its work is kept):  gemba end {bead.id}"
    raise Refused(code, f"{bead.id} {why}, so Gemba cannot {wish} now.", fix)


def _require_closable(project: Project, graph: Graph, beads: list[Bead], *, force: bool) -> None:
    for bead in (each for each in beads if each.is_active):
        _require_idle(project, bead, "close it")
        left = [it.id for it in graph.descendants(bead.id) if it.is_active and it not in beads]
        if left and not force:
            named = ", ".join(first_few(left, 5))
            raise Refused(
                "open_children",
                f"{bead.id} holds {count(len(left), 'open bead')}: {named}.",
                f"Close those with it, or leave them open:  gemba beads close {bead.id} --force",
            )


def _require_movable(project: Project, graph: Graph, bead: Bead) -> None:
    """Refuse to move work out of its epic, since that would stay on the epic's branch."""
    busy = beads_in_work(project)
    for each in (bead, *graph.descendants(bead.id)):
        if each.id in busy:
            _require_idle(project, each, f"move {bead.id}")
        for landing in landings.standing(project, each.id):
            if landing.epic in (above.id for above in graph.ancestors(bead.id)):
                raise Refused(
                    "bead_landed",
                    f"{each.id} has landed on {epic_branch(landing.epic)}, so it cannot be moved.",
                    f'Add a bead elsewhere instead:  gemba beads add "TITLE" --after {each.id}',
                )


def _require_no_cycle(graph: Graph, bead: Bead, edge: Edge) -> None:
    """Refuse an edge that would close a circle, among closed beads too: they can be reopened."""
    moved = [each.id for each in graph.parents(bead.id)] if edge.kind == PARENT else []
    edges = [*bead.dependencies_but(moved), dependency(bead.id, edge.target, edge.kind)]
    records = {each.id: each.fields for each in graph.beads.values()}
    records[bead.id] = bead.fields | {"dependencies": edges}
    after = Graph(Bead(fields | {"status": "open"}) for fields in records.values())
    if cycle := Plan(after, edge.target if edge.kind == PARENT else bead.id).cycle:
        raise Refused(
            "bead_cycle",
            f"these beads would wait for each other: {' → '.join(first_few(cycle, 20))}.",
            "Remove another of those dependencies first:  gemba beads dep remove ID BLOCKER",
        )
