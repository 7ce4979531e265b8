"""The beads of a plan: which epic it is, what is new in it, and filing that.

Each bead that a plan files keeps what the plan said of it, under `metadata.plan`. A plan that is
given again is compared with that, so it makes no copies and undoes no change made by hand.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from gemba_tasks.beads.contract import child_ids, random_id
from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import DEFAULT_PRIORITY, Bead, dependency, write_timestamp
from gemba_tasks.beads.outline import Item, Outline, name_of
from gemba_tasks.beads.plan import Plan
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.epics.edits import PARENT, beads_in_work, reopen_above
from gemba_tasks.ledger.trusted_beads import trusted_graph

_DROPPED = "Dropped from the plan."
_TICKED = "Ticked off in the plan."


@dataclass
class Changes:
    """What filing a plan would do."""

    epic: str
    ids: list[str]
    """Of the plan's beads, in its order."""
    before: Graph
    beads: dict[str, Bead] = field(default_factory=dict)
    """Those to be written."""
    marks: dict[str, str] = field(default_factory=dict)
    """A word on each bead that differs from the plan."""

    @cached_property
    def result(self) -> Plan:
        """The epic as it would be, with its beads in the plan's order."""
        beads = self.before.beads | self.beads
        return Plan(Graph(beads[each] for each in dict.fromkeys([*self.ids, *beads])), self.epic)

    @property
    def is_new(self) -> bool:
        return self.epic not in self.before.beads

    @property
    def unfinished(self) -> list[str]:
        return [bead.id for bead in self.result.members if bead.is_active]


def file_plan(
    project: Project,
    graph: Graph,
    outline: Outline,
    source: str,
    agree: Callable[[Changes], None],
    *,
    new: bool = False,
) -> Changes:
    """File the plan, all or nothing.

    `agree` is shown what it would change in `graph`, and raises for a no.
    """
    store = open_store(project)
    unused_id = cache(lambda: random_id(store.id_prefix(), graph.beads))

    def compare(beads: Graph) -> Changes:
        epic = (not new and epic_of(outline, source, beads)) or unused_id()
        return changes_for(outline, source, beads, epic, beads_in_work(project))

    changes = shown = compare(graph)
    shown.result.require_no_cycle()
    agree(shown)
    if shown.beads:
        with locked(project.state / Lock.BEADS):
            changes = compare(trusted_graph(project))
            if changes.beads and (changes.ids, changes.marks) != (shown.ids, shown.marks):
                message = "the beads changed while the plan was shown, so nothing was filed."
                raise Refused("beads_changed", message, "Give the plan again.")
            if changes.beads:
                store.save(list(changes.beads.values()))
            for bead_id in changes.unfinished[:1]:
                reopen_above(project, bead_id, changes.result.graph)
    return changes


def epic_of(outline: Outline, source: str, graph: Graph) -> str | None:
    """Find the epic that an earlier version of the plan became.

    Two of three must be the same: the title, the source and most beads. Only with the same beads
    is a closed epic meant, since one file may hold a new plan each evening.
    """
    found = []
    for epic in (bead for bead in graph.beads.values() if "source" in _said(bead)):
        same_title = _said(epic).get("name") == _digests(outline.epic)["name"]
        if not (score := same_title + (_said(epic)["source"] == source)):
            continue
        beads = [each for each in planned_beads(graph, epic.id) if not _is_dropped(each)]
        same_beads = 2 * len(_pairs(outline.items, beads)) > len(beads)
        score += same_beads
        if score >= 2 and (epic.is_active or same_beads):
            found.append((score, epic.is_active, str(epic.fields.get("created_at")), epic.id))
    return max(found)[-1] if found else None


def unfinished_from(source: str, graph: Graph) -> list[Bead]:
    """Return the open epic that came from this source last, and its beads."""
    epics = [
        it for it in graph.beads.values() if it.is_active and _said(it).get("source") == source
    ]
    epic = max(epics, key=lambda each: str(each.fields.get("created_at")), default=None)
    beads = [epic, *planned_beads(graph, epic.id)] if epic else []
    return [bead for bead in beads if not _is_dropped(bead)]


def planned_beads(graph: Graph, epic_id: str) -> list[Bead]:
    """Return the beads that the epic's plan filed, also those that were moved out of it since."""
    return [bead for bead in graph.beads.values() if _said(bead).get("epic") == epic_id]


def changes_for(
    outline: Outline, source: str, graph: Graph, epic_id: str, in_work: Collection[str] = ()
) -> Changes:
    """Work out what the plan changes. Beads that are in work or done are left as they are."""
    earlier = planned_beads(graph, epic_id)
    pairs, unused = _pairs(outline.items, earlier), child_ids(epic_id, graph.beads)
    ids = {item: pairs[item].id if item in pairs else next(unused) for item in outline.items}
    changes = Changes(epic_id, list(ids.values()), graph)

    def note(before: Bead | None, after: Bead) -> None:
        if before and before.fields == after.fields:
            return
        if before and before.id in in_work:
            changes.marks[before.id] = "left as it is: it has an agent"
        elif before and not (before.is_active or before.is_container or _closed_by_plan(before)):
            if after.fields | {"metadata": None} != before.fields | {"metadata": None}:
                changes.marks[before.id] = "left as it is: it is closed"
        else:
            changes.beads[after.id] = after
            changes.marks[after.id] = "changed" if before else "new"

    epic = graph.beads.get(epic_id)
    first_source = _said(epic)["source"] if epic else source
    note(epic, _as_planned(epic or _blank(epic_id, None), outline.epic, [], source=first_source))
    for item, bead_id in ids.items():
        after = [each if isinstance(each, str) else ids[each] for each in item.after]
        bead = pairs.get(item)
        note(bead, _as_planned(bead or _blank(bead_id, epic_id), item, after, epic=epic_id))
    kept = set(changes.ids)
    for bead in (each for each in earlier if each.is_active and each.id not in kept):
        note(bead, Bead(bead.fields | _closed(_DROPPED)))
        if bead.id in changes.beads:
            changes.marks[bead.id] = "dropped"
    return changes


def _pairs(items: list[Item], beads: list[Bead]) -> dict[Item, Bead]:
    """Pair items with beads by the title or, where that was edited, by the text."""
    pairs: dict[Item, Bead] = {}
    for key in ("name", "description"):
        taken = {bead.id for bead in pairs.values()}
        free = _unique([(_said(it).get(key), it) for it in beads if it.id not in taken])
        wanted = _unique([(_digests(it)[key], it) for it in items if it not in pairs])
        pairs |= {item: free[digest] for digest, item in wanted.items() if digest in free}
    return pairs


def _unique[T](keyed: list[tuple[Any, T]]) -> dict[str, T]:
    counts = Counter(key for key, _ in keyed)
    return {key: value for key, value in keyed if key and counts[key] == 1}


def _blank(bead_id: str, parent: str | None) -> Bead:
    now, edges = write_timestamp(), [dependency(bead_id, parent, PARENT)] if parent else []
    return Bead(
        {"id": bead_id, "title": "", "status": "open", "priority": DEFAULT_PRIORITY}
        | {"issue_type": "task" if parent else "epic", "created_at": now, "updated_at": now}
        | {"dependencies": edges}
    )


def _as_planned(bead: Bead, item: Item, after: list[str], **place: str) -> Bead:
    """Change in the bead what the plan has changed since it last spoke of it."""
    last, says = _said(bead), _digests(item) | place | {"after": sorted(after), "done": item.done}
    if last == says and not _is_dropped(bead):
        return bead
    fields = dict(bead.fields)
    for key, text in _texts(item).items():
        if last.get(key, "") != says[key]:
            fields[key] = text
    had = set(last.get("after", ()))
    linked = {*had, *(edge.target for edge in bead.edges)}
    added = [dependency(bead.id, each) for each in after if each not in linked]
    fields["dependencies"] = [*bead.dependencies_but(had - {*after}), *added]
    if item.done and (_is_dropped(bead) or (bead.is_active and not last.get("done"))):
        fields |= _closed(_TICKED)
    elif not item.done and _closed_by_plan(bead):
        fields |= {"status": "open", "closed_at": None, "close_reason": None}
    fields["metadata"] = _metadata(bead) | {"plan": says}
    return Bead({name: value for name, value in fields.items() if value not in (None, "", [])})


def _texts(item: Item) -> dict[str, str]:
    texts = {"title": item.title, "description": item.description}
    return texts | {"acceptance_criteria": item.acceptance}


def _digests(item: Item) -> dict[str, Any]:
    texts = _texts(item) | {"name": name_of(item.title)}
    return {key: _digest(text) for key, text in texts.items()}


def _digest(text: str) -> str:
    return text and hashlib.sha256(text.encode()).hexdigest()[:12]


def _closed(reason: str) -> dict[str, str]:
    return {"status": "closed", "closed_at": write_timestamp(), "close_reason": reason}


def _is_dropped(bead: Bead) -> bool:
    return bead.status == "closed" and bead.fields.get("close_reason") == _DROPPED


def _closed_by_plan(bead: Bead) -> bool:
    return bead.status == "closed" and bead.fields.get("close_reason") in (_DROPPED, _TICKED)


def _metadata(bead: Bead) -> dict[str, Any]:
    return found if isinstance(found := bead.fields.get("metadata"), dict) else {}


def _said(bead: Bead) -> dict[str, Any]:
    """Return what a plan last said of the bead."""
    return found if isinstance(found := _metadata(bead).get("plan"), dict) else {}
