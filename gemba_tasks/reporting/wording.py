"""The report in words. The terminal, the notice and Prefect's artifact all show these sections."""

import textwrap
from datetime import datetime
from itertools import product
from typing import Any

from gemba_tasks.core.text import count, one_line
from gemba_tasks.epics.progress import standing
from gemba_tasks.reporting.report import Report, Work
from gemba_tasks.reporting.sections import (
    SCREEN_COLUMNS,
    SCREEN_LINES,
    Entry,
    Section,
    section_lines,
    waiting_section,
)

_TITLE = 40


def headline(report: Report) -> str:
    tally = report.results
    # A bead that waits is counted with the rest of what waits for the user.
    results = [f"{tally[each]:,} {each}" for each in ("running", "canceled") if tally[each]]
    parts = [
        ", ".join([f"{count(tally['done'], 'bead')} done", f"{tally['failed']:,} failed", *results])
    ]
    parts += [f"{count(report.epics_failed, 'epic')} failed"] if report.epics_failed else []
    waiting = len(report.waiting) + len(report.stuck)
    parts += [f"{waiting:,} waiting for you"] if waiting else []
    return "; ".join(parts)


def sections(report: Report) -> list[Section]:
    """Return the sections that have something in them, the most pressing first."""
    ran = sorted(report.epics, key=lambda each: each["state"] != "stopped")
    epics = [*map(_failure, report.unstarted_epics), *(_epic(report, each) for each in ran)]
    failed = [_failure(each) for each in report.beads if each.result == "failed"]
    # An epic's line stands for its other beads.
    others = [
        Entry(each.id, _titled(each.title, _result(report, each)), each.flow_run_id)
        for each in report.beads
        if each.result not in ("failed", "waiting") and not each.epic
    ]
    stuck = [Entry(it.bead, it.url, it.flow_run_id, [it.note]) for it in report.stuck]
    rest = "Other beads" if epics or failed else "Beads"
    found = [
        waiting_section(report.waiting),
        Section("Pull requests that wait for you", "gemba status", stuck),
        Section("Epics", "gemba evidence, diff or merge EPIC", epics),
        Section("Failed", "gemba evidence BEAD", failed),
        Section(rest, "gemba diff or merge BEAD", others),
    ]
    return [each for each in found if each.entries]


def span(report: Report) -> str:
    return f"From {_moment(report.since)} to {_moment(report.until)}"


def totals(report: Report) -> str:
    return f"{report.used}, {count(report.checkpoints, 'checkpoint')}"


def report_text(report: Report, height: int = SCREEN_LINES, width: int = SCREEN_COLUMNS) -> str:
    """Word the report in fewer lines than `height`, by showing fewer entries of each section."""
    name, parts = one_line(report.project.name), sections(report)
    if not parts:
        return f"{name}: no agent worked, and nothing waits for you. {span(report)}."
    for most, wrapped in product(range(height, 0, -1), (True, False)):
        blocks = [
            [f"{name}: {headline(report)}"],
            *(section_lines(each, most, width, wrapped=wrapped) for each in parts),
            [f"{span(report)}:", *(f"  {it}" for it in textwrap.wrap(totals(report), width - 2))],
        ]
        if sum(len(lines) + 1 for lines in blocks) <= height:
            return "\n\n".join(map("\n".join, blocks))
    return "\n".join(map("\n".join, blocks))


def _epic(report: Report, progress: dict[str, Any]) -> Entry:
    where = _where(report, progress["id"], progress["state"])
    text = _titled(progress["title"], standing(progress) + where)
    cause = [progress["cause"]] if progress["cause"] else []
    return Entry(progress["id"], text, progress["flow_run_id"], cause)


def _failure(work: Work) -> Entry:
    output = [f"| {line}" for line in work.output]
    return Entry(work.id, work.title or "failed", work.flow_run_id, [work.cause, *output])


def _where(report: Report, bead_id: str, result: str) -> str:
    # A branch with no work yet is in the default branch too.
    where = report.whereabouts.get(bead_id) if result == "done" else None
    return f", {where}" if where else ""


def _result(report: Report, work: Work) -> str:
    result = f"{work.result} ({' → '.join(work.agents)}){_where(report, work.id, work.result)}"
    return f"{result}, flagged: {'; '.join(work.flags)}" if work.flags else result


def _titled(title: str, text: str) -> str:
    return f"{one_line(title, _TITLE)} - {text}"


def _moment(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().strftime("%a %d %b %H:%M %Z")
