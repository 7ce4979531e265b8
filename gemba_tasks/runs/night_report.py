"""What a project's agents did in a span of hours, as an artifact."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import TaskRunSort

from gemba_tasks.core.clock import duration
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.ledger.checkpoints import taken_between
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import Session, find_session, seconds_spent, sessions_between
from gemba_tasks.runs import artifacts, current, events
from gemba_tasks.runs.steps import step

MAX_ROWS = 500
_PAGE = 200
_RESULTS = ("failed", "canceled", "live", "done")


@dataclass(frozen=True)
class _Work:
    """One bead, over all of its sessions in the span."""

    latest: Session
    seconds: float
    tokens: int | None
    retries: Counter[str]
    checkpoints: int

    @property
    def result(self) -> str:
        return "done" if self.latest.accepted else self.latest.outcome or "live"


@step("report on the project", task_run_name="report on {project.name}")
def report_on(project: Project, hours: int) -> dict[str, Any]:
    """Report on the hours before the run was due, so that a late run leaves none out."""
    until = (current.flow_run().expected_start_time or datetime.now()).timestamp()
    since = until - hours * 3600
    checkpoints = taken_between(project, since, until)
    work = _work(project, since, until, Counter(session for session, _ in checkpoints))
    totals: dict[str, Any] = {
        "project": str(project.root),
        **{result: sum(each.result == result for each in work) for result in _RESULTS},
        "seconds": round(sum(each.seconds for each in work), 1),
        "retries": sum(each.retries.total() for each in work),
        "tokens": sum(each.tokens or 0 for each in work),
        "checkpoints": len(checkpoints),
    }
    triggers = Counter(trigger for _, trigger in checkpoints)
    parts = [
        f"## {artifacts.code(project.name)}: {totals['done']} done, {totals['failed']} failed",
        f"From {_moment(since)} to {_moment(until)}, in {artifacts.code(project.root)}.",
        _totals(totals, work, triggers),
        _beads(work),
        _waiting(project),
    ]
    # Two projects may have one name, and a key holds one artifact for each run.
    of = f"{project.name} {project.key[:6]}"
    artifacts.publish("report", "\n\n".join(filter(None, parts)), of=of)
    waiting = len(open_escalations(project))
    if work or waiting:
        beads = ", ".join(f"{totals[each]} {each}" for each in reversed(_RESULTS) if totals[each])
        detail = f"{beads or 'no work'}; {waiting} waiting for you"
        events.emit("report.ready", project, project.name, detail=detail)
    return totals


def _work(project: Project, since: float, until: float, saved: Counter[str | None]) -> list[_Work]:
    sessions = sessions_between(project, since, until)
    repeated = _steps_retried([each.flow_run_id for each in sessions if each.flow_run_id])
    by_bead: dict[str, list[Session]] = {}
    for session in sessions:
        by_bead.setdefault(session.bead, []).append(session)
    work = []
    for own in by_bead.values():
        # A reviewer is a session of the bead too.
        authors = [each for each in own if each.role == "author"] or own
        counted = [each.tokens_in + each.tokens_out for each in own if each.traits.reports_tokens]
        retries = {
            "failed attempt": sum(each.attempts for each in own),
            "new session": len(authors) - 1,
            "repeated step": sum(repeated[run] for run in {each.flow_run_id for each in own}),
        }
        seconds = sum(map(seconds_spent, own))
        tokens, checkpoints = sum(counted) if counted else None, sum(saved[s.id] for s in own)
        work.append(_Work(authors[-1], seconds, tokens, +Counter(retries), checkpoints))
    return sorted(work, key=lambda each: _RESULTS.index(each.result))


def _steps_retried(run_ids: list[str]) -> Counter[str | None]:
    """How often Prefect ran a task again, for each run."""
    retried: Counter[str | None] = Counter()
    for start in range(0, len(run_ids), _PAGE):
        runs = FlowRunFilter.model_validate({"id": {"any_": run_ids[start : start + _PAGE]}})
        seen = 0
        while page := current.client().read_task_runs(
            flow_run_filter=runs, sort=TaskRunSort.ID_DESC, limit=_PAGE, offset=seen
        ):
            seen += len(page)
            for task in page:
                retried[str(task.flow_run_id)] += max(task.run_count - 1, 0)
    return retried


def _totals(totals: dict[str, Any], work: list[_Work], triggers: Counter[str]) -> str:
    silent = sum(each.tokens is None for each in work)
    unknown = f", not counting {count(silent, 'bead')} whose agent reports none" if silent else ""
    kinds = ", ".join(f"{number} {name}" for name, number in triggers.most_common())
    lines = [
        "Beads: " + ", ".join(f"{totals[result]} {result}" for result in reversed(_RESULTS)),
        f"Agent time: {duration(totals['seconds'])}",
        f"Retries: {_retries(sum((each.retries for each in work), Counter())) or 0}",
        f"Tokens: {totals['tokens']:,}{unknown}",
        f"Checkpoints: {totals['checkpoints']}" + (f" ({kinds})" if kinds else ""),
    ]
    return "\n".join(f"- {line}" for line in lines)


def _waiting(project: Project) -> str:
    items = "\n".join(
        f"- {_link(find_session(project, each.session))}: {artifacts.code(each.prompt)}"
        for each in open_escalations(project)[:MAX_ROWS]
    )
    return items and f"### Waiting for you\n\n{items}"


def _beads(work: list[_Work]) -> str:
    if not work:
        return "No agent worked in this time."
    shown = work[:MAX_ROWS]
    failures = [each.latest for each in shown if each.result == "failed"]
    headers = ("Bead", "Agent", "Result", "Time", "Retries", "Tokens", "Checkpoints")
    rows = [
        (
            _link(each.latest),
            each.latest.agent,
            *map(artifacts.Markdown, (each.result, duration(each.seconds), _retries(each.retries))),
            artifacts.Markdown("unknown" if each.tokens is None else f"{each.tokens:,}"),
            artifacts.Markdown(each.checkpoints),
        )
        for each in shown
    ]
    causes = "\n".join(f"- {_link(each)}: {artifacts.code(each.detail)}" for each in failures)
    parts = ["### Beads", artifacts.table(headers, rows)]
    if causes:
        parts += ["### Failures", causes]
    if len(work) > MAX_ROWS:
        parts.append(f"And {len(work) - MAX_ROWS:,} more.")
    return "\n\n".join(parts)


def _link(session: Session) -> str:
    return artifacts.run_link(f"{session.bead} {one_line(session.title, 60)}", session.flow_run_id)


def _retries(retries: Counter[str]) -> str:
    return ", ".join(count(number, kind) for kind, number in retries.items())


def _moment(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().strftime("%a %d %b %H:%M %Z")
