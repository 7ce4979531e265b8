"""An epic's beads: which are work, and in what order. Nothing here reads or writes anything."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.errors import Refused

# A bead starts after its blockers end and its parent starts, and a group ends after its children.
# With two steps for each bead, inherited blockers cost one edge, however deep the epic is.
START, END = False, True
Step = tuple[str, bool]


@dataclass(frozen=True)
class Limits:
    """How many beads may run at once: in all, and for each agent."""

    total: int
    agent_of: Callable[[Bead], str] = lambda bead: ""
    per_agent: Mapping[str, int] = field(default_factory=dict)

    def fitting(self, candidates: Iterable[Bead], running: Collection[Bead]) -> list[Bead]:
        """The first candidates that fit beside the running beads."""
        busy = Counter(map(self.agent_of, running))
        chosen: list[Bead] = []
        for bead in candidates:
            if len(running) + len(chosen) >= self.total:
                break
            agent = self.agent_of(bead)
            if busy[agent] < self.per_agent.get(agent, self.total):
                busy[agent] += 1
                chosen.append(bead)
        return chosen


class Plan:
    def __init__(self, graph: Graph, epic_id: str) -> None:
        self.graph = graph
        self.epic = graph.get(epic_id)
        self.members = graph.descendants(epic_id)
        # Beads with children only group them; the rest are the work.
        self.leaves = [bead for bead in self.members if not graph.children(bead.id)]
        self._inside = {epic_id, *(bead.id for bead in self.members)}
        self._needs = self._steps()
        self.cycle: list[str] = []
        self._chains = self._longest_chains()

    def require_no_cycle(self) -> None:
        if self.cycle:
            shown = self.cycle if len(self.cycle) <= 20 else [*self.cycle[:19], "…", self.cycle[0]]
            raise Refused(
                "bead_cycle",
                f"these beads wait for each other, in a cycle: {' → '.join(shown)}.",
                "Remove one of the dependencies:  bd dep remove ID BLOCKER"
                "  (or edit .beads/issues.jsonl)\n"
                "A parent waits for its children, and they wait for the parent's blockers.",
            )

    def ready(self) -> list[Bead]:
        """The leaves that an agent may take now, in the order to start them."""
        return sorted(filter(self.graph.is_dispatchable, self.leaves), key=self._rank)

    def finished_groups(self, keep_open: Collection[str] = ()) -> list[Bead]:
        """The open groups whose children have all closed, innermost first, the epic last."""
        finished: dict[str, Bead] = {}
        for bead in [*reversed(self.members), self.epic]:
            children = self.graph.children(bead.id)
            if (
                children
                and bead.is_active
                and bead.id not in keep_open
                and bead.id not in self.graph.blocked
                and all(not child.is_active or child.id in finished for child in children)
            ):
                finished[bead.id] = bead
        return list(finished.values())

    def rounds(self, limits: Limits) -> list[list[Bead]]:
        """The order of a run in which every bead passes and takes as long as any other."""
        self.require_no_cycle()
        sorter = TopologicalSorter(self._needs)
        sorter.prepare()
        queues: dict[str, list[tuple[tuple[int, int, int], Bead]]] = {}
        rounds: list[list[Bead]] = []
        while True:
            for bead in self._startable(sorter):
                queue = queues.setdefault(limits.agent_of(bead), [])
                heapq.heappush(queue, (self._rank(bead), bead))
            firsts = [
                heapq.heappop(queue)
                for agent, queue in queues.items()
                for _ in range(
                    min(len(queue), limits.total, limits.per_agent.get(agent, len(queue)))
                )
            ]
            if not firsts:
                return rounds
            firsts.sort()
            for entry in firsts[limits.total :]:
                heapq.heappush(queues[limits.agent_of(entry[1])], entry)
            rounds.append([bead for _, bead in firsts[: limits.total]])
            sorter.done(*((bead.id, END) for bead in rounds[-1]))

    def _startable(self, sorter: "TopologicalSorter[Step]") -> Iterator[Bead]:
        """Pass the steps that need no agent, and yield the beads that need one."""
        while steps := sorter.get_ready():
            for bead_id, step in steps:
                bead = self.graph.beads[bead_id]
                if step == START or (bead_id in self._inside and self.graph.children(bead_id)):
                    sorter.done((bead_id, step))
                elif bead_id in self._inside and self.graph.is_free(bead):
                    yield bead

    def _rank(self, bead: Bead) -> tuple[int, int, int]:
        return bead.priority, -self._chains.get((bead.id, END), 0), self.graph.position[bead.id]

    def _steps(self) -> dict[Step, list[Step]]:
        """What each unfinished step waits for, inside the epic and out."""
        needs: dict[Step, list[Step]] = {}
        pending = [(bead.id, END) for bead in (self.epic, *self.members) if bead.is_active]
        while pending:
            if (step := pending.pop()) in needs:
                continue
            bead_id = step[0]
            bead = self.graph.beads[bead_id]
            if step[1] == START:
                ends = self.graph.own_blockers(bead_id) if bead.is_active else []
                starts = [(parent.id, START) for parent in self.graph.parents(bead_id)]
            else:
                groups = bead_id in self._inside or bead.is_container
                ends = self.graph.children(bead_id) if groups else []
                starts = [(bead_id, START)]
            needs[step] = starts + [(each.id, END) for each in ends if each.is_active]
            pending += needs[step]
        return needs

    def _longest_chains(self) -> dict[Step, int]:
        """For each step, the most leaves that must run one after another once it is passed."""
        try:
            order = list(TopologicalSorter(self._needs).static_order())
        except CycleError as error:
            ids = list(dict.fromkeys(bead_id for bead_id, _ in reversed(error.args[1])))
            self.cycle = [*ids, ids[0]]
            return {}
        chains = dict.fromkeys(order, 0)
        for step in reversed(order):
            length = chains[step] + (step[1] == END and not self.graph.children(step[0]))
            for earlier in self._needs[step]:
                if chains[earlier] < length:
                    chains[earlier] = length
        return chains
