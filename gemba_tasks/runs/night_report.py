"""A project's report, as an artifact and as a notice."""

from datetime import datetime
from typing import Any

from gemba_tasks.core.clock import duration
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import left_out, one_line
from gemba_tasks.reporting import wording
from gemba_tasks.reporting.report import Report, Work, read_report
from gemba_tasks.reporting.sections import Entry
from gemba_tasks.runs import artifacts, current, events
from gemba_tasks.runs.questions import run_that_answers
from gemba_tasks.runs.steps import step

MAX_ROWS = 500


@step("report on the project", task_run_name="report on {project.name}")
def report_on(project: Project, hours: int) -> dict[str, Any]:
    """Report on the hours before the run was due, so that a late run leaves none out."""
    until = (current.flow_run().expected_start_time or datetime.now()).timestamp()
    report = read_report(project, until, hours)
    # Two projects may have one name, and a key holds one artifact for each run.
    artifacts.publish("report", _markdown(report), of=f"{project.name} {project.key[:6]}")
    if not report.is_empty:
        events.emit("report.ready", project, project.name, detail=wording.report_text(report))
    return {"project": str(project.root), **report.totals()}


def _markdown(report: Report) -> str:
    """Show the sections of `gemba report`, and then every bead, as a page has room for."""
    parts = [
        f"## {artifacts.code(report.project.name)}: {wording.headline(report)}",
        f"{wording.span(report)}, in {artifacts.code(report.project.root)}:",
        f"{wording.totals(report)}.",
    ]
    for section in wording.sections(report):
        entries = [_entry(report.project, each) for each in section.entries[:MAX_ROWS]]
        parts += [f"### {section.heading}", "\n".join(entries)]
        parts += left_out(len(section.entries), MAX_ROWS)
    if report.beads:
        headers = ("Bead", "Agent", "Result", "Time", "Retries", "Tokens", "Cost", "Checkpoints")
        parts += ["### Each bead", artifacts.table(headers, map(_row, report.beads[:MAX_ROWS]))]
    return "\n\n".join([*parts, *left_out(len(report.beads), MAX_ROWS)])


def _entry(project: Project, entry: Entry) -> str:
    run_id = entry.flow_run_id
    if entry.escalation:
        run_id = run_that_answers(current.client(), project, entry.escalation)
    first = f"- {artifacts.run_link(entry.name, run_id)}: {artifacts.code(entry.text)}"
    return "\n".join([first, *(f"  - {artifacts.code(line)}" for line in entry.more)])


def _row(work: Work) -> list[str]:
    used, counted = work.used, work.used.as_json()["tokens"] is not None
    tokens, cost = f"{used.tokens:,}" if counted else "unknown", used.cost_text
    plain = (work.result, duration(used.seconds), used.retries, tokens, cost, work.checkpoints)
    link = artifacts.run_link(f"{work.id} {one_line(work.title, 60)}", work.flow_run_id)
    return [link, " → ".join(work.agents), *map(artifacts.Markdown, plain)]
