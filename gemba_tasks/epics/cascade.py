"""One run of an epic: what it knows, what it starts next, and when it is over."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gemba_tasks.agents.registry import choose_profile
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.plan import Plan
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.epics.controls import pause_agents
from gemba_tasks.epics.limits import limits_for
from gemba_tasks.hosts.pool import is_shared
from gemba_tasks.ledger import budgets, database, epics, placements
from gemba_tasks.ledger.epic_status import EpicStatus, epic_status_of
from gemba_tasks.ledger.session_settings import epic_settings
from gemba_tasks.ledger.sessions import (
    accepted_outside,
    beads_with_a_turn,
    find_session,
    live_beads,
    waiting_beads,
)
from gemba_tasks.ledger.trusted_beads import as_in_progress, mend_tracker, reopen, trusted_graph
from gemba_tasks.work import epic_branch, landing
from gemba_tasks.worktrees.ahead import Preparer

# Beads that wait for a person hold no slot, but each keeps its agent alive.
MAX_WAITING = 25


@dataclass(frozen=True)
class EpicOrder:
    epic: str
    agent: str | None = None
    limit: int | None = None
    base: str | None = None
    publish: bool = False
    retry_failed: bool = True

    def options(self) -> dict[str, Any]:
        """Return what a later run needs to carry on as this one did."""
        return {name: getattr(self, name) for name in ("agent", "limit", "base", "publish")}


class Cascade:
    """An epic's run, as of its latest look. All that must outlast the process is in the ledger."""

    def __init__(self, project: Project, order: EpicOrder, base: str, plan: Plan) -> None:
        self.project = project
        self.order = order
        self.epic_id = order.epic
        self.base = base
        self.plan = plan
        self.limits = limits_for(project, order.agent, order.limit)
        self.spread = is_shared(project, load_settings(project))
        """Whether its beads go to the hosts of a work pool."""
        self.running: set[str] = set()
        self.failures: dict[str, str] = {}
        self.waits_for_others = False
        self.spent: budgets.Meter | None = None
        self.shown: EpicStatus | None = None
        self.preparer = Preparer(project)
        self._frozen: set[tuple[str, int]] = set()
        self._gathered: set[str] = set()
        self._unmerged: dict[str, str] = {}

    def look(self) -> None:
        """Read the sessions, then the beads, so that what ends meanwhile is seen next time."""
        busy = busy_beads(self.project, self.epic_id)
        epic_branch.restore(self.project, self.epic_id)
        mend_tracker(self.project)
        graph = trusted_graph(self.project)
        if self.spread:  # An agent on another host may reach the beads too.
            placed = placements.unsettled(self.project, self.epic_id)
            graph = as_in_progress(graph, [each.bead for each in placed])
        if graph is not self.plan.graph:
            self.plan = Plan(graph, self.epic_id)
        self._gather()
        if self._unmerged:
            self.plan = Plan(as_in_progress(graph, self._unmerged), self.epic_id)
        awaited = set(
            filter(self.plan.waits_for, busy | next_for_other_epics(self.project, self.plan))
        )
        self.running = awaited & {bead.id for bead in self.plan.members}
        self.waits_for_others = bool(awaited - self.running)
        self.failures = epics.failures(self.project, self.epic_id) | self._unmerged

    def reopen_groups(self) -> None:
        """Reopen the closed groups that have been given an open bead since."""
        for group in (self.plan.epic, *self.plan.members):
            has_work = any(each.is_active for each in self.plan.graph.children(group.id))
            if group.is_container and group.status == "closed" and has_work:
                reopen(self.project, group.id)

    def finished_groups(self) -> list[Bead]:
        # A bead that an agent split up, and then failed at, is not done by its parts.
        return self.plan.finished_groups(keep_open=self.running | self.failures.keys())

    def choose_next(self) -> list[Bead]:
        """Choose the ready beads to start now: in order, within the limits and the budget."""
        candidates, waiting = self._candidates(), waiting_beads(self.project) & self.running
        if self._follow_pause() or not candidates or len(waiting) >= MAX_WAITING:
            return []
        self.spent = spent_budget(self.project, self.epic_id)
        if self.spent:
            return []
        running = [self.plan.graph.beads[each] for each in self.running - waiting]
        return self.limits.fitting(candidates, running)[: self._turns_left()]

    def prepare_ahead(self) -> None:
        """Have the setup run for the next beads, so that they need not wait for it."""
        project, settings = self.project, epic_settings(self.project, self.epic_id)
        is_wanted = settings.worktrees.setup and settings.worktrees.spare
        if self.spread or not (self.running and is_wanted):
            return
        upcoming = {}
        for bead in self.plan.upcoming(self.limits, self.running, self.failures):
            with suppress(Refused):  # Its own run will say so.
                upcoming[bead.id] = choose_profile(project, self.limits.agent_of(bead))
        tip = epic_branch.verified_tip(project, self.epic_id, self.base)
        self.preparer.prepare(upcoming, self.running, tip, settings)

    def status(self) -> EpicStatus:
        canceled = epics.canceled_beads(self.project, self.epic_id) if self.failures else ()
        status = epic_status_of(self.plan, self.running, self.failures, canceled)
        if self.plan.cycle:
            status.reasons[self.epic_id] = f"has a cycle: {' → '.join(self.plan.cycle[:20])}"
        elif self.spent and status.queued:
            status.reasons[self.epic_id] = f"{self.spent}; raise {self.spent.setting}"
        return status

    def has_work_in_hand(self) -> bool:
        outstanding = epics.children(self.project, self.epic_id)
        held = epics.is_paused(self.project, self.epic_id) and self._candidates()
        return bool(outstanding or self.running or self.waits_for_others or held)

    def close_unless(self, news: object) -> bool:
        """Decide to end, unless something has happened since `news`.

        In one transaction, so that whoever starts a bead either is seen or sees the decision.
        """
        with database.transaction(self.project):
            if unchanged := self.news() == news:
                epics.mark_closing(self.project, self.epic_id)
        return unchanged

    def news(self) -> object:
        """Return a value that is nearly free, and differs whenever another look is worthwhile."""
        paused = epics.is_paused(self.project, self.epic_id)
        return (
            open_store(self.project).stamp(),
            live_beads(self.project),
            waiting_beads(self.project),
            paused,
            epics.children(self.project, self.epic_id),
            epics.is_canceled(self.project, self.epic_id),
            # Deferrals end, and other epics move on, with no sign here.
            time.monotonic() // (1 if self.waits_for_others or paused else 30),
        )

    def _candidates(self) -> list[Bead]:
        taken = {*self.running, *self.failures, *epics.children(self.project, self.epic_id)}
        return [bead for bead in self.plan.ready() if bead.id not in taken]

    def _follow_pause(self) -> bool:
        """Tell whether the epic is paused, and if so freeze the agents that have started since."""
        with epics.start_lock(self.project, self.epic_id):
            if paused := epics.is_paused(self.project, self.epic_id):
                pause_agents(self.project, self.epic_id, self._frozen)
            else:
                self._frozen.clear()
        return paused

    def _turns_left(self) -> int | None:
        """Count the starts that the budget allows. One too many would stop every agent."""
        starting = self.running - beads_with_a_turn(self.project)
        left = budgets.turns_left(self.project, self.epic_id, load_settings(self.project))
        return None if left is None else max(left - len(starting), 0)

    def _gather(self) -> None:
        """Merge the epic's beads that were finished apart from it, such as by a lone dispatch."""
        closed = {bead.id for bead in self.plan.members if bead.status == "closed"}
        for session_id, bead_id in accepted_outside(self.project, self.epic_id):
            if bead_id in closed and session_id not in self._gathered:
                try:
                    landing.gather(find_session(self.project, session_id), self.epic_id, self.base)
                except Refused as refusal:
                    self._unmerged[bead_id] = " ".join(str(refusal).split())
                    progress.report(str(refusal))
                self._gathered.add(session_id)  # After any other fault, it is tried again.


def busy_beads(project: Project, epic_id: str) -> set[str]:
    """Return the beads with a session, and those that this epic is about to give one."""
    return {*live_beads(project), *epics.children(project, epic_id)}


def next_for_other_epics(project: Project, plan: Plan) -> set[str]:
    """Return the beads that other running epics are about to start or close."""
    found = set()
    for other in epics.running_epics(project):
        if other.id != plan.epic.id and other.id in plan.graph.beads:
            theirs, failed = Plan(plan.graph, other.id), epics.failures(project, other.id)
            coming = [*theirs.ready(), *theirs.finished_groups(keep_open=failed)]
            found |= {bead.id for bead in coming} - failed.keys()
    return found - {bead.id for bead in (plan.epic, *plan.members)}


def spent_budget(project: Project, epic_id: str) -> budgets.Meter | None:
    return budgets.spent(project, epic_id, epic_id, load_settings(project), starting=True)
