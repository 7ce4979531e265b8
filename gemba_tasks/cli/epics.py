"""Dispatching and showing an epic."""

from functools import partial
from typing import TYPE_CHECKING

from gemba_tasks.beads.plan import Plan
from gemba_tasks.cli import output
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.epics.graph_text import draw_graph, draw_order
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.epic_status import epic_status_of
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.reporting.sections import waiting_text
from gemba_tasks.scm.branches import epic_branch

if TYPE_CHECKING:
    from gemba_tasks.service.calls import Call
from gemba_tasks.cli import context
from gemba_tasks.epics.progress import current_status, progress_line, progress_of, status_from_beads
from gemba_tasks.ledger import placements
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.evidence import landed_flags
from gemba_tasks.ledger.sessions import live_beads, waiting_beads


def dispatch_epic(
    project: Project,
    epic_id: str,
    *,
    agent: str | None,
    limit: int | None,
    base: str | None,
    dry_run: bool,
    wait: bool,
    publish: bool,
) -> int:
    plan = Plan(trusted_graph(project), epic_id)
    plan.require_no_cycle()
    if dry_run:
        _preview(project, plan, agent, limit)
        return 0
    from gemba_tasks.service.calls import join_run, start_flow

    record = epics.find(project, epic_id)
    if record and not record.ended_at and (call := join_run(record.flow_run_id)):
        output.note(f"{epic_id} is already running, with the options that it was started with.")
    else:
        options = {"agent": agent, "limit": limit, "base": base, "publish": publish}
        call = start_flow("cascade", {"project": project.root, "epic_id": epic_id, **options})
    return follow_epic(project, epic_id, call, wait)


def show_epic(epic_id: str) -> None:
    """Show where each of the epic's beads stands, and what of it waits for the operator."""
    project = context.project()
    epic = epics.find(project, epic_id)
    graph = partial(trusted_graph, project)
    status = epic and current_status(project, epic, graph)
    status = status or status_from_beads(project, epic_id, graph())
    shown = progress_of(project, epic, status) if epic else {"state": "not started"}
    members = status.states()
    waiting = [each for each in open_escalations(project) if each.bead in members]
    away = placements.unsettled(project, epic_id)
    flags = landed_flags(project, epic_id)

    def text() -> str:
        asking = {each.bead for each in waiting if each.blocking}
        why = status.reasons | {each.bead: f"on {each.host}" for each in away}
        why |= dict.fromkeys(flags.keys() - why.keys(), "flagged; see below")
        held = status.running if shown["state"] == "paused" else []
        stopped = {bead: "paused" for bead in held if bead not in why}
        stopped |= dict.fromkeys(asking, "waiting")
        rows = [
            (bead, stopped.get(bead, state), why.get(bead, "")) for bead, state in members.items()
        ]
        heading = progress_line(shown) if epic else f"Epic {epic_id} has not been run."
        facts = {"Branch": epic_branch(epic_id), "Run": epic.flow_run_url} if epic else {}
        if shown["state"] in ("stopped", "canceled"):
            facts["Carry on"] = f"gemba dispatch {epic_id}"
        parts = [
            heading,
            output.facts(facts) if facts else "",
            output.table(("bead", "state", "why"), rows, 100),
        ]
        if flags:
            lines = (f"  {bead}: {text}" for bead, texts in flags.items() for text in texts)
            parts.append("\n".join(["Look at these before you merge:", *lines]))
        if away and shown["state"] == "paused":
            parts.append("Agents on other hosts work on. Pause each there.")
        return "\n\n".join(filter(None, [*parts, waiting_text(waiting)]))

    listed = {"escalations": [each.as_json() for each in waiting], "flags": flags}
    output.show(shown | status.as_json() | listed, text)


def _preview(project: Project, plan: Plan, agent: str | None, limit: int | None) -> None:
    from gemba_tasks.epics.limits import limits_for

    limits = limits_for(project, agent, limit)
    rounds = plan.rounds(limits)
    order = [bead.id for beads in rounds for bead in beads]
    status = epic_status_of(plan, live_beads(project), {})

    def text() -> str:
        parts = [draw_graph(plan)]
        if rounds:
            heading = f"Order, up to {limits.total} at once, into {epic_branch(plan.epic.id)}:"
            parts.append(f"{heading}\n{draw_order(rounds)}")
        if stuck := sorted({*status.blocked} - {*order}, key=plan.graph.position.__getitem__):
            causes = (plan.graph.obstacle(plan.graph.beads[bead_id]) for bead_id in stuck[:20])
            heading = f"{count(len(stuck), 'bead')} must wait for something else:"
            parts.append("\n  ".join([heading, *(cause.message for cause in causes if cause)]))
        return "\n\n".join(parts)

    grouped = [[bead.id for bead in beads] for beads in rounds]
    output.show(status.as_json() | {"flow_run_url": None, "order": order, "rounds": grouped}, text)


def follow_epic(project: Project, epic_id: str, call: Call, wait: bool) -> int:
    """Say that the epic's run has begun or, with `wait`, how it ended."""

    def record() -> epics.EpicRecord | None:
        found = epics.epic_of_run(project, call.flow_run_id)
        return found if found and found.status else None

    told: set[str] = set()

    def tell_escalations() -> None:
        for each in open_escalations(project):
            if each.blocking and each.id not in told:
                told.add(each.id)
                prompt = one_line(each.prompt, 300)
                output.note(f"{each.bead} waits for you ({each.id}): {prompt}")

    result, failure = {}, None
    try:
        call.wait(record)
        if wait:
            output.note(f"Watch: {call.url}  (log in with: gemba ui)")
            result = call.wait(tell_escalations)
    except GembaError as error:
        if error.code not in ("epic_unfinished", "canceled", "run_ended") or not record():
            raise
        failure = error
    latest = record()
    assert latest and latest.status
    status, branch = latest.status, epic_branch(epic_id)
    data = status.as_json() | {"flow_run_url": call.url} | result
    if failure and not status.closed:
        output.show(data, "")
        output.note(f"gemba: {failure}")
        return 1
    if status.closed:
        review = f"\nPull request: {result['review_url']}" if "review_url" in result else ""
        if flagged := len(landed_flags(project, epic_id)):
            review += f"\n{count(flagged, 'bead')} flagged. Before you merge:  gemba show {epic_id}"
        output.show(data, f"{epic_id} is done and closed. Its work is on {branch}.{review}")
    else:
        facts = {"Branch": branch, "Follow": "gemba status", "Watch": f"{call.url}  (gemba ui)"}
        facts |= {"Resume": f"gemba resume {epic_id}"} if latest.paused else {}
        state = "paused" if latest.paused else "running"
        summary = status.summary(len(waiting_beads(project).intersection(status.running)))
        output.show(data, f"{epic_id} is {state}: {summary}.\n{output.facts(facts)}")
    return 0
