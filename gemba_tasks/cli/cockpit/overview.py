"""What the cockpit lists of one project: its epics, its beads and their sessions, as rows."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.project import Project, present_projects
from gemba_tasks.epics.progress import progress_of, status_from_beads
from gemba_tasks.ledger import epics, landings, pull_requests
from gemba_tasks.ledger.epic_status import EpicStatus
from gemba_tasks.ledger.epics import EpicRecord
from gemba_tasks.ledger.escalations import Escalation, open_escalations
from gemba_tasks.ledger.pull_requests import Followed
from gemba_tasks.ledger.sessions import (
    Session,
    find_session,
    live_beads,
    live_sessions,
    recently_ended,
)
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.scm.branches import bead_branch, default_branch, epic_branch
from gemba_tasks.scm.git import commit_of, git
from gemba_tasks.sessions import views

MAX_ENDED = 200
MAX_BRANCHES = 50
NOT_BEGUN = ("queued", "blocked", "not started")
_A_DAY = 86400
Kind = Literal["project", "epic", "bead", "helper"]
RowKey = tuple[Path, str, str]


@dataclass(frozen=True)
class Row:
    project: Project
    kind: Kind
    """A helper is a session that is no bead's author, such as a reviewer."""
    id: str
    title: str = ""
    state: str = ""
    sessions: list[Session] = field(default_factory=list)
    """Oldest first."""
    waiting: list[Escalation] = field(default_factory=list)
    record: EpicRecord | None = None
    status: EpicStatus | None = None
    """With `record`, of the epic that it is, or is in."""
    pull: Followed | None = None
    """Its pull request, if Gemba follows that, has given up on it, or followed it today."""
    children: list[Row] = field(default_factory=list)

    @property
    def key(self) -> RowKey:
        return self.project.root, self.kind, self.id

    @property
    def holders(self) -> list[RowKey]:
        """The keys of its epic's row, if any, and of its project's."""
        root = self.project.root
        epic = [(root, "epic", self.status.bead)] if self.status and self.kind != "epic" else []
        return [*epic, (root, "project", self.project.name)]

    @property
    def session(self) -> Session | None:
        return self.sessions[-1] if self.sessions else None

    @cached_property
    def states(self) -> Counter[str]:
        """How many of the rows under it are in each state."""
        return Counter(each.state for above in self.children for each in (above, *above.children))

    @property
    def own_asks(self) -> int:
        return len(self.waiting) + bool(self.pull and self.pull.stuck)

    @cached_property
    def asks(self) -> int:
        """How many things wait for the operator on it, or under it."""
        return self.own_asks + sum(each.asks for each in self.children)

    @cached_property
    def live(self) -> int:
        own = self.session is not None and not self.session.ended_at
        return own + sum(each.live for each in self.children)


@dataclass(frozen=True, eq=False)
class Backlog:
    """What the beads say. It is read apart from the ledger, since `bd` takes its time."""

    graph: Graph | None = None
    epics: list[Row] = field(default_factory=list)
    loose: list[Row] = field(default_factory=list)
    """The open and the unmerged beads that are in no epic, the blocked ones last."""
    unmerged: frozenset[str] = frozenset()
    """The finished beads and epics whose work the default branch lacks."""
    tips: dict[str, str] = field(default_factory=dict)
    stamp: object = None
    read_at: float = 0
    fault: GembaError | None = None


@dataclass(frozen=True)
class Overview:
    project: Project
    backlog: Backlog = field(default_factory=Backlog)
    sessions: list[Session] = field(default_factory=list)
    """Those with an open escalation, then the live ones, then those of the last day."""
    escalations: list[Escalation] = field(default_factory=list)
    epics: list[Row] = field(default_factory=list)
    fault: GembaError | None = None
    """Why the sessions are missing, or may be out of date."""
    pulls: dict[str, Followed] = field(default_factory=dict)

    @property
    def faults(self) -> list[GembaError]:
        return list({str(each): each for each in (self.fault, self.backlog.fault) if each}.values())

    @cached_property
    def row(self) -> Row:
        """The project's own row, with the most pressing under it first."""
        loose = self._session_rows()
        # Those that are under way come first, and so keep a bead that two epics share.
        known = sorted(self.epics, key=lambda each: not is_running(each.record))
        taken: set[str] = set()
        grouped = [self._with_members(each, loose, taken) for each in known]
        taken |= {each.id for each in loose.values()}
        rest = [each for each in self.backlog.loose if each.id not in taken]
        rows = sorted(map(self._marked, [*grouped, *loose.values(), *rest]), key=_urgency)
        return Row(self.project, "project", self.project.name, children=rows)

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        rows = [each for above in self.row.children for each in (above, *above.children)]
        lists = {
            "sessions": [views.session_json(each, self.escalations) for each in self.sessions],
            "escalations": [each.as_json() for each in self.escalations],
            "epics": [
                progress_of(self.project, each.record, each.status)
                for each in self.epics
                if each.record and each.status
            ],
            "queued": [
                {"id": each.id, "title": each.title, "state": each.state}
                for each in rows
                if each.state in NOT_BEGUN
            ],
            "faults": [each.as_json() for each in self.faults],
        }
        where = {"project": str(self.project.root)}
        return {name: [each | where for each in items] for name, items in lists.items()}

    def _marked(self, row: Row) -> Row:
        if row.id in self.pulls:
            row = replace(row, pull=self.pulls[row.id])
        if row.id in self.backlog.unmerged and row.state in ("done", "completed"):
            return replace(row, state="unmerged")
        return row

    def _session_rows(self) -> dict[tuple[str, str], Row]:
        """Make one row of all a bead's tries. A helper has its own while it lives or asks."""
        asked = defaultdict(list)
        tries: dict[tuple[Kind, str], list[Session]] = defaultdict(list)
        for escalation in self.escalations:
            asked[escalation.session].append(escalation)
        for session in self.sessions:
            if session.role == "author":
                tries["bead", session.bead].append(session)
            elif not session.ended_at or session.id in asked:
                tries["helper", session.id].append(session)
        rows: dict[tuple[str, str], Row] = {}
        for (kind, name), sessions in tries.items():
            sessions.sort(key=lambda each: (not each.ended_at, each.created_at))
            waiting = [each for session in reversed(sessions) for each in asked[session.id]]
            last = sessions[-1]
            rows[kind, name] = Row(
                self.project, kind, name, last.title, last.state, sessions, waiting
            )
        return rows

    def _with_members(self, epic: Row, loose: dict[tuple[str, str], Row], taken: set[str]) -> Row:
        """Give the epic its beads, taking from `loose` those that have a session."""
        beads = self.backlog.graph.beads if self.backlog.graph else {}
        members = []
        for bead, state in (epic.status.states() if epic.status else {}).items():
            if bead not in taken:
                taken.add(bead)
                title = beads[bead].title if bead in beads else ""
                row = loose.pop(("bead", bead), None) or Row(
                    self.project, "bead", bead, title, state
                )
                members.append(replace(row, record=epic.record, status=epic.status))
        return replace(
            epic, children=sorted(members, key=lambda each: (not each.asks, not each.live))
        )


def projects_beside(here: Project | None) -> list[Project]:
    return list(dict.fromkeys([*filter(None, [here]), *present_projects()]))


def read_overview(project: Project, backlog: Backlog) -> Overview:
    """Read the ledger. A fault is part of the result, so that it spoils no other project."""
    try:
        return _read_overview(project, backlog)
    except Exception as error:
        return Overview(project, backlog, epics=backlog.epics, fault=explain(error))


def read_backlog(project: Project, before: Backlog) -> Backlog:
    """Read the beads, unless nothing has changed since `before`."""
    try:
        now, live, tips = time.time(), live_beads(project), _tips(project)
        recent = {each.id: each.ended_at for each in epics.recent_epics(project, now - _A_DAY)}
        # With the minute, since a deferral ends by itself.
        stamp = open_store(project).stamp(), live, recent, tips, now // 60
        if stamp == before.stamp:
            return before
        graph = trusted_graph(project)
        unmerged, epic_rows, loose = _unmerged(project, graph, tips), [], []
        for bead in sorted(graph.beads.values(), key=lambda each: each.priority):
            on_top = bead.is_active and not any(
                each.is_container and each.is_active for each in graph.ancestors(bead.id)
            )
            if bead.is_container and (on_top or bead.id in recent or bead.id in unmerged):
                record = epics.find(project, bead.id)
                status = status_from_beads(project, bead.id, graph)
                status = status.stopped() if record and not is_running(record) else status
                epic_rows.append(_epic(project, bead.title, record, status))
            elif bead.id in unmerged:
                loose.append(Row(project, "bead", bead.id, bead.title, "done"))
            elif on_top and bead.is_for_agents and bead.id not in live:
                state = "queued" if graph.is_dispatchable(bead) else "blocked"
                loose.append(Row(project, "bead", bead.id, bead.title, state))
        loose.sort(key=lambda each: each.state == "blocked")
        return Backlog(graph, epic_rows, loose, unmerged, tips, stamp, now)
    except Exception as error:
        return Backlog(fault=explain(error))


def is_running(epic: EpicRecord | None) -> bool:
    return epic is not None and not (epic.ended_at or epic.canceled)


def _read_overview(project: Project, backlog: Backlog) -> Overview:
    try:
        live, fault = refreshed_sessions(project), None
    except GembaError as error:  # One backend that is down must not hide every session.
        live, fault = live_sessions(project), error
    since, escalations = time.time() - _A_DAY, open_escalations(project)
    known = {each.id: each for each in [*live, *recently_ended(project, since, MAX_ENDED)]}
    asking = {
        id_: known.get(id_) or find_session(project, id_)
        for id_ in dict.fromkeys(each.session for each in escalations)
    }
    epic_rows = {each.id: each for each in backlog.epics}
    for record in epics.recent_epics(project, since):
        # While it runs, its run knows best; after that, the beads do.
        newer = not record.ended_at or record.ended_at > backlog.read_at
        if record.status and (newer or record.id not in epic_rows):
            epic_rows[record.id] = _epic(project, record.title, record, record.status)
    sessions = list((asking | known).values())
    pulls = {each.bead: each for each in pull_requests.to_show(project, since)}
    overview = Overview(
        project, backlog, sessions, escalations, [*epic_rows.values()], fault, pulls
    )
    assert overview.row  # Arranged here, in the reading thread.
    return overview


def _epic(project: Project, title: str, record: EpicRecord | None, status: EpicStatus) -> Row:
    state = progress_of(project, record, status)["state"] if record else "not started"
    return Row(project, "epic", status.bead, title, state, record=record, status=status)


def _tips(project: Project) -> dict[str, str]:
    """Return the tip of each branch, the latest first."""
    listing = (
        "for-each-ref",
        "--sort=-committerdate",
        "--format=%(refname:lstrip=2) %(objectname)",
    )
    lines = git(project.root, *listing, "refs/heads", "refs/remotes/*/HEAD").split("\n")
    return dict(line.split(" ") for line in lines if line)


def _unmerged(project: Project, graph: Graph, tips: dict[str, str]) -> frozenset[str]:
    done = {
        (epic_branch if bead.is_container else bead_branch)(bead.id): bead.id
        for bead in graph.beads.values()
        if bead.status == "closed"
    }
    found: list[str] = []
    for branch in (each for each in tips if each in done):
        # A bead that has landed is merged with its epic.
        if len(found) < MAX_BRANCHES and not landings.of_bead(project, done[branch]):
            found.append(branch)
    target = commit_of(project.root, default_branch(project)) if found else None
    return frozenset(
        done[each] for each in found if target and not _holds(project.root, target, tips[each])
    )


@lru_cache(maxsize=1024)
def _holds(root: Path, commit: str, other: str) -> bool:
    from gemba_tasks.scm.merges import holds_work_of

    return holds_work_of(root, commit, other)


def _urgency(row: Row) -> tuple[bool, ...]:
    at_work = row.live or (row.kind == "epic" and is_running(row.record))
    return not row.asks, not at_work, row.state != "unmerged", row.state in NOT_BEGUN
