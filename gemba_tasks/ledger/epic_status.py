"""How far an epic has come."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from gemba_tasks.beads.plan import Plan
from gemba_tasks.core.text import one_line
from gemba_tasks.scm.branches import epic_branch

MAX_EXPLAINED = 50


@dataclass(frozen=True)
class EpicStatus:
    """Where an epic's beads stand. Each leaf is in one list."""

    bead: str
    closed: bool = False
    done: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    queued: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why beads failed, and why the first few blocked ones cannot start."""

    @property
    def total(self) -> int:
        return sum(map(len, (self.done, self.running, self.failed, self.queued, self.blocked)))

    def states(self) -> dict[str, str]:
        """Return the state of each bead, the most pressing first."""
        order = ("failed", "running", "queued", "blocked", "done")
        return {bead: state for state in order for bead in getattr(self, state)}

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"branch": epic_branch(self.bead)}

    def summary(self) -> str:
        others = ("running", "queued", "failed", "blocked")
        parts = [f"{len(ids)} {name}" for name in others if (ids := getattr(self, name))]
        return ", ".join([f"{len(self.done)} of {self.total} done", *parts])

    def explanation(self) -> str:
        """Return a line for each reason."""
        return "\n".join(f"{bead_id}: {reason}" for bead_id, reason in self.reasons.items())


def epic_status_of(plan: Plan, running: Collection[str], failures: Mapping[str, str]) -> EpicStatus:
    status = EpicStatus(plan.epic.id, closed=plan.epic.status == "closed")
    for bead in plan.leaves:
        if not bead.is_active:
            status.done.append(bead.id)
        elif bead.id in running:
            status.running.append(bead.id)
        elif bead.id in failures:
            status.failed.append(bead.id)
            status.reasons[bead.id] = one_line(failures[bead.id], 300)
        elif plan.graph.is_dispatchable(bead):
            status.queued.append(bead.id)
        else:
            status.blocked.append(bead.id)
    for bead_id in status.blocked[:MAX_EXPLAINED]:
        if obstacle := plan.graph.obstacle(plan.graph.beads[bead_id]):
            status.reasons[bead_id] = obstacle.message.removeprefix(f"{bead_id} ")
    return status
