"""How beads depend on each other, and which are ready. Nothing here recurses."""

import math
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import first_few, one_line


class Graph:
    """The beads at one moment. As in bd, an edge to a missing bead blocks nothing."""

    def __init__(self, beads: Iterable[Bead] = ()) -> None:
        self.beads = {bead.id: bead for bead in beads if bead.status != "tombstone"}
        self._parents: dict[str, list[Bead]] = defaultdict(list)
        self._children: dict[str, list[Bead]] = defaultdict(list)
        self._blockers: dict[str, list[Bead]] = defaultdict(list)
        self._gates: dict[str, list[tuple[str, bool]]] = defaultdict(list)
        self.external: dict[str, Bead] = {}
        """A stand-in for each thing that a bead awaits from another project."""
        for bead in self.beads.values():
            for edge in bead.edges:
                target, kind, metadata = edge
                other = self.beads.get(target) or self._in_any_case.get(target.lower())
                if other is None and edge.is_external_blocker and not bead.ready_in_bd:
                    gate = Bead({"id": target, "title": "in another project", "issue_type": "gate"})
                    other = self.external.setdefault(target, gate)
                if other is None:
                    continue
                if kind == "parent-child":
                    self._parents[bead.id].append(other)
                    self._children[other.id].append(bead)
                elif kind in ("blocks", "conditional-blocks"):
                    self._blockers[bead.id].append(other)
                elif kind == "waits-for":
                    self._gates[bead.id].append((other.id, "any-children" in str(metadata)))

    def get(self, bead_id: str) -> Bead:
        if bead := self.beads.get(bead_id):
            return bead
        if not self.beads:
            fix = 'This project has no beads. Add one:  gemba beads add "TITLE"'
        elif near := self._near(bead_id.lower()):
            fix = f"Did you mean {' or '.join(near)}?\nSee them all:  gemba beads list"
        else:
            fix = "See them all:  gemba beads list"
        raise Refused("unknown_bead", f'there is no bead "{one_line(bead_id)}".', fix)

    def parents(self, bead_id: str) -> list[Bead]:
        return self._parents.get(bead_id, [])

    def children(self, bead_id: str) -> list[Bead]:
        return self._children.get(bead_id, [])

    def ancestors(self, bead_id: str) -> list[Bead]:
        """The beads above this one, nearest first."""
        return _reach([bead_id], self.parents)

    def descendants(self, bead_id: str) -> list[Bead]:
        """The beads under this one, nearest first."""
        return _reach([bead_id], self.children)

    def own_blockers(self, bead_id: str) -> list[Bead]:
        """What the bead's own edges put before it, closed or not."""
        found = self._blockers.get(bead_id, [])
        for spawner, any_child in self._gates.get(bead_id, ()):
            awaited = self.children(spawner)
            closed = [child for child in awaited if any_child and child.status == "closed"]
            found = found + (closed or awaited)
        return found

    def blockers(self, bead_id: str) -> list[Bead]:
        """Its direct blockers and those of its ancestors, closed or not."""
        line = [bead_id, *(ancestor.id for ancestor in self.ancestors(bead_id))]
        return list(dict.fromkeys(each for held in line for each in self.own_blockers(held)))

    @cached_property
    def blocked(self) -> set[str]:
        """The ids of beads that wait for a blocker, their own or an ancestor's."""
        held = [
            bead_id
            for bead_id in self._blockers.keys() | self._gates.keys()
            if self.beads[bead_id].is_active
            and any(blocker.is_active for blocker in self.own_blockers(bead_id))
        ]
        return {*held, *(bead.id for bead in _reach(held, self.children))}

    def deferred_until(self, bead: Bead) -> float:
        """When the bead's deferral, or its parent's, ends. 0 if it has none."""
        until = bead.hidden_until
        for parent in self.parents(bead.id):
            until = max(until, parent.hidden_until)
        return until

    def is_ready(self, bead: Bead) -> bool:
        return (
            bead.is_open
            and bead.id not in self.blocked
            and bead.is_listed
            and self.deferred_until(bead) <= time.time()
        )

    def is_free(self, bead: Bead) -> bool:
        """Whether an agent could take the bead, its blockers aside."""
        return (
            bead.is_open
            and bead.is_for_agents
            and not bead.assignee
            and self.deferred_until(bead) <= time.time()
        )

    def is_dispatchable(self, bead: Bead) -> bool:
        return bead.id not in self.blocked and self.is_free(bead)

    def ready(self) -> list[Bead]:
        """What `bd ready` lists, highest priority first."""
        return sorted(filter(self.is_ready, self.beads.values()), key=lambda bead: bead.priority)

    def require_dispatchable(self, bead_id: str) -> Bead:
        bead = self.get(bead_id)
        if obstacle := self.obstacle(bead):
            raise obstacle
        return bead

    def obstacle(self, bead: Bead) -> Refused | None:
        """Why no agent may take the bead now."""
        if bead.status != "closed" and not bead.is_for_agents:
            kind = f"has type {bead.issue_type}" if bead.is_listed else "is Beads' own bookkeeping"
            return Refused(
                "bead_not_for_agents",
                f"{bead.id} {kind}, so it is never given to an agent.",
                "Choose a task:  gemba beads ready",
            )
        return claim_obstacle(bead) or self.delay(bead)

    def delay(self, bead: Bead) -> Refused | None:
        """The deferral or the blockers that the bead waits for."""
        if (until := self.deferred_until(bead)) > time.time():
            deferred = max([bead, *self.parents(bead.id)], key=lambda each: each.hidden_until)
            when = "with no date" if math.isinf(until) else f"until {iso(until)}"
            return Refused(
                "bead_deferred",
                f"{bead.id} is deferred {when}.",
                f"End the deferral:  gemba beads update {deferred.id} --defer ''",
            )
        if bead.id not in self.blocked:
            return None
        waiting = [blocker for blocker in self.blockers(bead.id) if blocker.is_active]
        names = first_few([f"{each.id} ({one_line(each.title, 40)})" for each in waiting], 5)
        fix = f"Finish that first:  gemba dispatch {waiting[0].id}"
        if waiting[0].id in self.external:
            fix = f"Finish it there, or:  gemba beads dep remove ID {shlex.quote(waiting[0].id)}"
        return Refused("bead_blocked", f"{bead.id} is blocked by {', '.join(names)}.", fix)

    @cached_property
    def position(self) -> dict[str, int]:
        """Each bead's place in the store, which settles ties."""
        return {bead_id: index for index, bead_id in enumerate(self.beads)}

    @cached_property
    def _in_any_case(self) -> dict[str, Bead]:
        return {bead_id.lower(): bead for bead_id, bead in self.beads.items()}

    def _near(self, typed: str) -> list[str]:
        import difflib

        known = self._in_any_case
        near = [each for each in known if each == typed or each.endswith(f"-{typed}")]
        near = near or difflib.get_close_matches(typed[:100], list(known)[-5000:], 3, 0.7)
        return [known[each].id for each in near[:3]]


def claim_obstacle(bead: Bead, actor: str = "") -> Refused | None:
    """Why `actor` may not claim the bead."""
    reopen = f"gemba beads reopen {bead.id}"
    if bead.status == "closed":
        return Refused("bead_closed", f"{bead.id} is already closed.", f"Reopen it:  {reopen}")
    if bead.assignee and bead.assignee != actor:
        return Refused(
            "bead_claimed",
            f"{bead.id} is claimed by {one_line(bead.assignee)}.",
            f"See whether an agent has it:  gemba status\nIf nobody works on it:  {reopen}",
        )
    if bead.is_open or (bead.status == "in_progress" and bead.assignee):
        return None
    code = {"deferred": "bead_deferred", "in_progress": "bead_claimed"}.get(bead.status)
    message = f"{bead.id} is {one_line(bead.status)}, not open."
    return Refused(code or "bead_not_open", message, f"Open it:  {reopen}")


def _reach(starts: list[str], step: Callable[[str], list[Bead]]) -> list[Bead]:
    """Every bead that repeated steps lead to, breadth first."""
    seen, queue, found = set(starts), list(starts), []
    for bead_id in queue:
        for bead in step(bead_id):
            if bead.id not in seen:
                seen.add(bead.id)
                queue.append(bead.id)
                found.append(bead)
    return found
