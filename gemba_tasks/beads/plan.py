"""An epic's beads: which are work, and in what order. Nothing here reads or writes anything."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.core.errors import Refused

# A step is a bead's id, for its end, or a group's id and this, for the group's start. A group
# starts after its blockers and ends after its children, so an inherited blocker costs one edge.
START = "\0start"
Rank = tuple[int, int, int]


@dataclass(frozen=True)
class Limits:
    """How many beads may run at once: in all, and for each agent."""

    total: int
    agent_of: Callable[[Bead], str] = lambda bead: ""
    per_agent: Mapping[str, int] = field(default_factory=dict)

    def of_agent(self, agent: str) -> int:
        return min(self.per_agent.get(agent, self.total), self.total)

    def fitting(self, candidates: Iterable[Bead], running: Collection[Bead]) -> list[Bead]:
        """The first candidates that fit beside the running beads."""
        busy = Counter(map(self.agent_of, running))
        chosen: list[Bead] = []
        for bead in candidates:
            if len(running) + len(chosen) >= self.total:
                break
            agent = self.agent_of(bead)
            if busy[agent] < self.of_agent(agent):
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
        self._needs: dict[str, list[str]] = {}
        self._needed_by: dict[str, list[str]] = defaultdict(list)
        self._trace_steps()
        self.cycle: list[str] = []
        self._chains = self._longest_chains()

    def require_no_cycle(self) -> None:
        if self.cycle:
            shown = self.cycle if len(self.cycle) <= 20 else [*self.cycle[:19], "…", self.cycle[0]]
            raise Refused(
                "bead_cycle",
                f"these beads wait for each other, in a cycle: {' → '.join(shown)}.",
                "Remove one of the dependencies:  gemba beads dep remove ID BLOCKER\n"
                "A parent waits for its children, and they wait for the parent's blockers.",
            )

    def ready(self) -> list[Bead]:
        """The leaves that an agent may take now, in the order to start them."""
        return sorted(filter(self.graph.is_dispatchable, self.leaves), key=self._rank)

    def waits_for(self, bead_id: str) -> bool:
        """Whether the epic cannot end before this bead, which may lie outside it."""
        return bead_id in self._needs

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
        return list(self._rounds(limits, (), ()))

    def upcoming(
        self, limits: Limits, running: Collection[str], failed: Collection[str]
    ) -> list[Bead]:
        """The beads that are likely to start next, as many as may run at once."""
        in_order = (bead for each in self._rounds(limits, running, failed) for bead in each)
        return list(islice(in_order, limits.total))

    def _rounds(
        self, limits: Limits, running: Collection[str], failed: Collection[str]
    ) -> Iterator[list[Bead]]:
        waiting = {step: len(needs) for step, needs in self._needs.items()}
        reached = [step for step, count in waiting.items() if not count]
        free = {b.id: b for b in self.leaves if self.graph.is_free(b) and b.id not in failed}
        queues: dict[str, list[tuple[Rank, Bead, str]]] = defaultdict(list)
        while True:
            for step in reached:
                if step in running:
                    reached += self._pass(step, waiting)
                elif bead := free.get(step):
                    agent = limits.agent_of(bead)
                    heapq.heappush(queues[agent], (self._rank(bead), bead, agent))
                elif step.endswith(START) or (step in self._inside and self.graph.children(step)):
                    reached += self._pass(step, waiting)
            firsts = sorted(
                heapq.heappop(queue)
                for agent, queue in queues.items()
                for _ in range(min(len(queue), limits.of_agent(agent)))
            )
            if not firsts:
                return
            for entry in firsts[limits.total :]:
                heapq.heappush(queues[entry[2]], entry)
            yield (chosen := [entry[1] for entry in firsts[: limits.total]])
            reached = [step for bead in chosen for step in self._pass(bead.id, waiting)]

    def _pass(self, step: str, waiting: dict[str, int]) -> list[str]:
        """Count the step as passed, and return those that then wait for nothing."""
        reached = []
        for later in self._needed_by.get(step, ()):
            waiting[later] -= 1
            if not waiting[later]:
                reached.append(later)
        return reached

    def _rank(self, bead: Bead) -> Rank:
        return bead.priority, -self._chains.get(bead.id, 0), self.graph.position[bead.id]

    def _trace_steps(self) -> None:
        """Find what each unfinished step waits for, inside the epic and out."""
        graph = self.graph
        pending = [bead.id for bead in (self.epic, *self.members) if bead.is_active]
        while pending:
            if (step := pending.pop()) in self._needs:
                continue
            bead = graph.external.get(step) or graph.beads[step.removesuffix(START)]
            children = graph.children(step)
            if children and (step in self._inside or bead.is_container):
                needs = [step + START, *(child.id for child in children if child.is_active)]
            else:
                needs = [parent.id + START for parent in graph.parents(bead.id)]
                if bead.is_active:
                    needs += [each.id for each in graph.own_blockers(bead.id) if each.is_active]
            self._needs[step] = needs
            for earlier in needs:
                self._needed_by[earlier].append(step)
            pending += needs

    def _longest_chains(self) -> dict[str, int]:
        """For each step, the most leaves that must run one after another once it is passed."""
        waiting = {step: len(needs) for step, needs in self._needs.items()}
        order = [step for step, count in waiting.items() if not count]
        for step in order:
            order += self._pass(step, waiting)
        if len(order) < len(waiting):
            self.cycle = self._cycle_among({step for step, count in waiting.items() if count})
        chains = dict.fromkeys(order, 0)
        for step in reversed(order):
            length = chains[step] + (not step.endswith(START) and not self.graph.children(step))
            for earlier in self._needs[step]:
                if chains[earlier] < length:
                    chains[earlier] = length
        return chains

    def _cycle_among(self, stuck: set[str]) -> list[str]:
        """Each stuck step waits for another, so following them must lead in a circle."""
        path: dict[str, int] = {}
        step = min(stuck)
        while step not in path:
            path[step] = len(path)
            step = next(earlier for earlier in self._needs[step] if earlier in stuck)
        ids = list(dict.fromkeys(each.removesuffix(START) for each in list(path)[path[step] :]))
        return [*ids, ids[0]]
