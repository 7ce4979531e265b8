"""How far an epic has come."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gemba_tasks.beads.plan import Plan
from gemba_tasks.core.text import one_line
from gemba_tasks.scm.branches import epic_branch

MAX_EXPLAINED = 50
STATES = ("failed", "canceled", "running", "queued", "blocked", "done")
"""The most pressing first."""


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
    canceled: list[str] = field(default_factory=list)
    """Those whose session the user ended."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why beads failed or were canceled, and why the first few blocked ones cannot start."""

    @property
    def total(self) -> int:
        return sum(len(getattr(self, state)) for state in STATES)

    def states(self) -> dict[str, str]:
        """Return the state of each bead, the most pressing first."""
        return {bead: state for state in STATES for bead in getattr(self, state)}

    def stopped(self) -> EpicStatus:
        """Return the status once the epic's run is over, when nothing is queued any more."""
        why = dict.fromkeys(self.queued[:MAX_EXPLAINED], "is ready, but its epic is not running")
        blocked = [*self.blocked, *self.queued]
        return replace(self, queued=[], blocked=blocked, reasons=self.reasons | why)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"branch": epic_branch(self.bead)}

    def summary(self, waiting: int = 0) -> str:
        """Count the beads in each state. `waiting` of the running ones wait for the user."""
        counts = {"running": len(self.running) - waiting, "waiting for you": waiting}
        counts |= {it: len(getattr(self, it)) for it in ("queued", "failed", "canceled", "blocked")}
        parts = [f"{number} {name}" for name, number in counts.items() if number]
        return ", ".join([f"{len(self.done)} of {self.total} done", *parts])

    def explanation(self) -> str:
        """Return a line for each reason."""
        return "\n".join(f"{bead_id}: {reason}" for bead_id, reason in self.reasons.items())


def epic_status_of(
    plan: Plan,
    running: Collection[str],
    failures: Mapping[str, str],
    canceled: Collection[str] = (),
) -> EpicStatus:
    """Sort the epic's beads. `canceled` names those of the `failures` that the user ended."""
    status = EpicStatus(plan.epic.id, closed=plan.epic.status == "closed")
    for bead in plan.leaves:
        if not bead.is_active:
            status.done.append(bead.id)
        elif bead.id in running:
            status.running.append(bead.id)
        elif bead.id in failures:
            (status.canceled if bead.id in canceled else status.failed).append(bead.id)
            status.reasons[bead.id] = one_line(failures[bead.id], 300)
        elif plan.graph.is_dispatchable(bead):
            status.queued.append(bead.id)
        else:
            status.blocked.append(bead.id)
    for bead_id in status.blocked[:MAX_EXPLAINED]:
        if obstacle := plan.graph.obstacle(plan.graph.beads[bead_id]):
            status.reasons[bead_id] = obstacle.message.removeprefix(f"{bead_id} ")
    return status
