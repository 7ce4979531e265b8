"""What a project's agents did in a span of hours. It is read without the service."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.epics.progress import epic_progress
from gemba_tasks.ledger import evidence, failed_starts, pull_requests
from gemba_tasks.ledger.checkpoints import taken_between
from gemba_tasks.ledger.escalations import Escalation, open_escalations
from gemba_tasks.ledger.failed_starts import FailedStart
from gemba_tasks.ledger.pull_requests import Followed
from gemba_tasks.ledger.sessions import Session, sessions_between, waiting_beads
from gemba_tasks.ledger.shares import agents_of
from gemba_tasks.ledger.totals import Totals, totals_by_bead
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.scm.branches import bead_branch, default_branch, epic_branch
from gemba_tasks.scm.git import git
from gemba_tasks.work.summary import cause_of

MOST_HOURS = 744
RESULTS = ("failed", "waiting", "running", "canceled", "done")


@dataclass(frozen=True)
class Work:
    """One bead over all of its sessions in the span, or an epic that could not start."""

    id: str
    title: str
    result: str
    flow_run_id: str | None
    epic: str | None = None
    agents: list[str] = field(default_factory=list)
    cause: str = ""
    output: list[str] = field(default_factory=list)
    """The telling lines of a failure."""
    flags: list[str] = field(default_factory=list)
    used: Totals = field(default_factory=Totals)
    checkpoints: int = 0

    def as_json(self) -> dict[str, Any]:
        return {
            name: own for name, own in vars(self).items() if name != "used"
        } | self.used.as_json()


@dataclass(frozen=True)
class Report:
    project: Project
    since: float
    until: float
    waiting: list[Escalation]
    stuck: list[Followed]
    """The pull requests that Gemba gave up following, which wait for the user too."""
    epics: list[dict[str, Any]]
    """As `progress_of` gives them."""
    unstarted_epics: list[Work]
    beads: list[Work]
    """In the order of `RESULTS`."""
    used: Totals
    """With what agents used for no bead, as to draft a plan."""
    checkpoints: int
    whereabouts: dict[str, str]
    """Where the work of a bead or an epic has gone: into the default branch, or a pull request."""

    @property
    def results(self) -> dict[str, int]:
        tally = Counter(each.result for each in self.beads)
        return {result: tally[result] for result in RESULTS}

    @property
    def epics_failed(self) -> int:
        return len(self.unstarted_epics) + sum(each["state"] == "stopped" for each in self.epics)

    @property
    def is_empty(self) -> bool:
        return not (self.waiting or self.stuck or self.epics or self.unstarted_epics or self.beads)

    def totals(self) -> dict[str, Any]:
        counts = {"epics_failed": self.epics_failed, "checkpoints": self.checkpoints}
        return self.results | counts | self.used.as_json()

    def as_json(self) -> dict[str, Any]:
        unstarted = [
            {"id": each.id, "title": each.title, "state": "failed", "cause": each.cause}
            for each in self.unstarted_epics
        ]
        return {
            "since": iso(self.since),
            "until": iso(self.until),
            "waiting": [each.as_json() for each in self.waiting],
            "pull_requests": [each.as_json() for each in self.stuck],
            "epics": [*unstarted, *self.epics],
            "beads": [each.as_json() for each in self.beads],
            "totals": self.totals(),
        }


def read_report(project: Project, until: float, hours: float) -> Report:
    """Report on the hours before `until`. What waits, and how far each epic is, are as of now."""
    since = until - hours * 3600
    checkpoints = Counter(session for session, _ in taken_between(project, since, until))
    sessions = sessions_between(project, since, until)
    used = totals_by_bead(project, sessions)
    beads = _worked_on(project, sessions, used, checkpoints)
    unstarted_epics = []
    for failure, title in _with_titles(project, failed_starts.between(project, since, until)):
        earlier = beads.get(failure.bead) or Work(failure.bead, title, "", None)
        cause = f"could not start: {' '.join(failure.cause.split())}"
        failed = replace(earlier, result="failed", cause=cause, flow_run_id=failure.flow_run_id)
        if failure.is_epic:
            unstarted_epics.append(failed)
        elif earlier.result != "failed":  # Otherwise its session's failure says more.
            beads[failure.bead] = failed
    epics = epic_progress(project, since, until)
    for epic in epics:
        for bead_id, cause in epic["failures"].items():
            # One that failed on another host is known only to its epic.
            known = beads.get(bead_id) or Work(bead_id, "", "failed", None, cause=cause)
            beads[bead_id] = replace(known, epic=epic["id"])
        epic["flags"] = evidence.landed_flags(project, epic["id"])
    return Report(
        *(project, since, until),
        waiting=open_escalations(project),
        stuck=[each for each in pull_requests.to_show(project) if each.stuck],
        epics=epics,
        unstarted_epics=unstarted_epics,
        beads=sorted(beads.values(), key=lambda each: (RESULTS.index(each.result), not each.flags)),
        used=sum(used.values(), Totals()),
        checkpoints=checkpoints.total(),
        whereabouts=_whereabouts(project, since, [*beads, *(each["id"] for each in epics)]),
    )


def _whereabouts(project: Project, since: float, ids: list[str]) -> dict[str, str]:
    found = {
        each.bead: f"pull request {each.number}: {each.note.rstrip('.')}"
        for each in pull_requests.to_show(project, since)
    }
    with suppress(GembaError):  # The repository may be gone, or have no default branch.
        target = default_branch(project)
        listing = ("for-each-ref", f"--merged={target}", "--format=%(refname:lstrip=2)")
        merged = set(git(project.root, *listing, "refs/heads/bead", "refs/heads/epic").split())
        for each in ids:
            if merged & {bead_branch(each), epic_branch(each)}:
                found[each] = f"merged into {target}"
    return found


def _worked_on(
    project: Project,
    sessions: list[Session],
    used: dict[str, Totals],
    checkpoints: Counter[str | None],
) -> dict[str, Work]:
    waiting = waiting_beads(project)
    by_bead: dict[str, list[Session]] = {}
    for session in sessions:
        by_bead.setdefault(session.bead, []).append(session)
    found = {}
    for bead_id, own in by_bead.items():
        if not (authors := [each for each in own if each.role == "author"]):
            continue
        last = authors[-1]
        live = "waiting" if bead_id in waiting else "running"
        result = "done" if last.accepted or last.outcome == "completed" else last.outcome or live
        cause, output = cause_of(last) if result in ("failed", "canceled") else ("", [])
        found[bead_id] = Work(
            *(bead_id, last.title, result, last.flow_run_id),
            epic=last.epic,
            agents=list(dict.fromkeys(name for each in authors for name in agents_of(each))),
            cause=cause,
            output=output,
            flags=evidence.flag_texts(evidence.stored(last)),
            used=used[bead_id],
            checkpoints=sum(checkpoints[each.id] for each in own),
        )
    return found


def _with_titles(project: Project, failures: list[FailedStart]) -> list[tuple[FailedStart, str]]:
    """Add each bead's title. A mistyped id, or a bead that is closed, is no failure."""
    with suppress(GembaError):  # That the beads cannot be read may be the very cause.
        beads = trusted_graph(project).beads if failures else {}
        found = ((each, beads.get(each.bead)) for each in failures)
        return [(each, bead.title) for each, bead in found if bead and bead.is_active]
    return [(each, "") for each in failures]
